//! Listing, adding and removing ACLs.

use std::collections::BTreeSet;

use zooka_access::{Entry, Filter, Operation, Pattern, PatternType, Permission, ResourceType};
use zooka_wire::convert::text;
use zooka_wire::messages::create_acls_request::AclCreation;
use zooka_wire::messages::delete_acls_request::DeleteAclsFilter;
use zooka_wire::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use zooka_wire::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};

use crate::error::check;
use crate::{Client, Error, Result, Target};

/// The first version that knows prefixes.
const PREFIXES: i16 = 1;

impl Client {
    pub async fn acls(&mut self, filter: &Filter) -> Result<Vec<(Pattern, Entry)>> {
        let [resource_type, matching, operation, permission] = filter.codes();
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(resource_type)
            .with_resource_name_filter(filter.name.as_deref().map(text))
            .with_pattern_type_filter(matching)
            .with_principal_filter(filter.principal.as_deref().map(text))
            .with_host_filter(filter.host.as_deref().map(text))
            .with_operation(operation)
            .with_permission_type(permission);
        let call = async |client: &mut Client| client.call(Target::Any, &request, PREFIXES).await;
        let response = self.retrying(call).await?;
        check(response.error_code, response.error_message.as_ref(), "ACLs")?;
        let resources = response.resources.iter();
        let acls = resources.flat_map(|each| each.acls.iter().map(move |acl| read(each, acl)));
        acls.map(|acl| acl.map_err(|cause| Error::Unreadable(format!("an ACL: {cause}")))).collect()
    }

    pub async fn add_acls(&mut self, pattern: &Pattern, entries: &BTreeSet<Entry>) -> Result<()> {
        let creations = entries.iter().map(|entry| {
            AclCreation::default()
                .with_resource_type(pattern.resource_type.code())
                .with_resource_name(text(&pattern.name))
                .with_resource_pattern_type(pattern.pattern_type.code())
                .with_principal(text(&entry.principal))
                .with_host(text(&entry.host))
                .with_operation(entry.operation.code())
                .with_permission_type(entry.permission.code())
        });
        let request = CreateAclsRequest::default().with_creations(creations.collect());
        self.retrying(async |client| {
            let results = client.call(Target::Any, &request, PREFIXES).await?.results;
            results.iter().try_for_each(|r| check(r.error_code, r.error_message.as_ref(), "ACLs"))
        })
        .await
    }

    pub async fn remove_acls(&mut self, filters: &[Filter]) -> Result<()> {
        let filters = filters.iter().map(|filter| {
            let [resource_type, matching, operation, permission] = filter.codes();
            DeleteAclsFilter::default()
                .with_resource_type_filter(resource_type)
                .with_resource_name_filter(filter.name.as_deref().map(text))
                .with_pattern_type_filter(matching)
                .with_principal_filter(filter.principal.as_deref().map(text))
                .with_host_filter(filter.host.as_deref().map(text))
                .with_operation(operation)
                .with_permission_type(permission)
        });
        let request = DeleteAclsRequest::default().with_filters(filters.collect());
        self.retrying(async |client| {
            for result in client.call(Target::Any, &request, PREFIXES).await?.filter_results {
                check(result.error_code, result.error_message.as_ref(), "ACLs")?;
                for acl in result.matching_acls {
                    check(acl.error_code, acl.error_message.as_ref(), "ACLs")?;
                }
            }
            Ok(())
        })
        .await
    }
}

fn read(
    resource: &DescribeAclsResource,
    acl: &AclDescription,
) -> std::result::Result<(Pattern, Entry), String> {
    let pattern = Pattern {
        resource_type: ResourceType::from_code(resource.resource_type)?,
        pattern_type: PatternType::from_code(resource.pattern_type)?,
        name: resource.resource_name.as_str().into(),
    };
    let entry = Entry {
        principal: acl.principal.as_str().into(),
        host: acl.host.as_str().into(),
        operation: Operation::from_code(acl.operation)?,
        permission: Permission::from_code(acl.permission_type)?,
    };
    Ok((pattern, entry))
}
