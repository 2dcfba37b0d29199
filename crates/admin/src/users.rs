//! SCRAM users. A password never leaves this process: brokers get it salted and hashed.

use std::collections::BTreeMap;

use zooka_security::sasl::scram::Hash;
use zooka_security::{Secret, random_word};
use zooka_types::ErrorCode;
use zooka_wire::convert::text;
use zooka_wire::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use zooka_wire::messages::describe_user_scram_credentials_request::UserName;
use zooka_wire::messages::{AlterUserScramCredentialsRequest, DescribeUserScramCredentialsRequest};

use crate::error::check;
use crate::{Client, Result, Target};

#[derive(Debug, Clone)]
pub struct NewPassword {
    pub password: Secret,
    pub iterations: u32,
}

/// `None` removes the credential.
pub type PasswordChanges = BTreeMap<Hash, Option<NewPassword>>;

impl Client {
    /// The iterations of each credential of one user, or of all.
    pub async fn scram_users(
        &mut self,
        name: Option<&str>,
    ) -> Result<BTreeMap<String, Vec<(Hash, i32)>>> {
        let users = name.map(|name| vec![UserName::default().with_name(text(name))]);
        let request = DescribeUserScramCredentialsRequest::default().with_users(users);
        let response =
            self.retrying(async |client| client.call(Target::Any, &request, 0).await).await?;
        check(response.error_code, response.error_message.as_ref(), "SCRAM users")?;
        let found = response
            .results
            .iter()
            .filter(|it| it.error_code != ErrorCode::ResourceNotFound.code());
        let users = found.map(|user| {
            check(user.error_code, user.error_message.as_ref(), "a SCRAM user")?;
            let infos = user.credential_infos.iter();
            let infos =
                infos.filter_map(|it| Some((Hash::from_number(it.mechanism)?, it.iterations)));
            Ok((user.user.to_string(), infos.collect()))
        });
        users.collect()
    }

    pub async fn alter_scram_user(&mut self, name: &str, changes: &PasswordChanges) -> Result<()> {
        let mut request = AlterUserScramCredentialsRequest::default();
        for (&hash, change) in changes {
            let Some(NewPassword { password, iterations }) = change else {
                let deletion = ScramCredentialDeletion::default().with_name(text(name));
                request.deletions.push(deletion.with_mechanism(hash as i8));
                continue;
            };
            let salt = random_word().into_bytes();
            let upsertion = ScramCredentialUpsertion::default()
                .with_name(text(name))
                .with_mechanism(hash as i8)
                .with_iterations(iterations.cast_signed())
                .with_salted_password(hash.salted(password, &salt, *iterations).into());
            request.upsertions.push(upsertion.with_salt(salt.into()));
        }
        self.retrying(async |client| {
            let results = client.call(Target::Controller, &request, 0).await?.results;
            results
                .iter()
                .try_for_each(|it| check(it.error_code, it.error_message.as_ref(), "a SCRAM user"))
        })
        .await
    }
}
