//! The requests about ACLs.

mod create_acls;
mod delete_acls;
mod describe_acls;

use zooka_access::{Filter, Operation};
use zooka_types::{ApiError, ErrorCode};
use zooka_wire::StrBytes;
use zooka_wire::messages::DescribeAclsResponse;

use super::{Context, Route};
use crate::acls::Acls;

pub(super) fn routes() -> Vec<Route> {
    vec![
        Route::on_cluster(Operation::Alter, create_acls::handle, create_acls::refuse),
        Route::on_cluster(Operation::Alter, delete_acls::handle, delete_acls::refuse),
        Route::on_cluster(Operation::Describe, describe_acls::handle, |_, code| {
            DescribeAclsResponse::default().with_error_code(code).with_error_message(None)
        }),
    ]
}

fn acls(cx: &Context) -> Result<&Acls, ApiError> {
    cx.broker.acls.as_deref().ok_or_else(|| {
        ErrorCode::SecurityDisabled.because(
            "this broker enforces no ACLs; start it with \
             authorizer.class.name=kafka.security.authorizer.AclAuthorizer",
        )
    })
}

fn filter(codes: [i8; 4], texts: [&Option<StrBytes>; 3]) -> Result<Filter, ApiError> {
    Filter::from_wire(codes, texts.map(Option::as_deref)).map_err(invalid)
}

fn invalid(cause: String) -> ApiError {
    ErrorCode::InvalidRequest.because(cause)
}

fn code_and_message(error: Option<ApiError>) -> (i16, Option<StrBytes>) {
    error.map_or((0, None), |error| (error.code.code(), error.message.map(Into::into)))
}
