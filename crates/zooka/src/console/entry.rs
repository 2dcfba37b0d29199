//! How a console's visitors become clients of the brokers, with no right but their own.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use zooka_admin::{Client, ClientSettings};
use zooka_broker::{Server, VisitorAccess};
use zooka_config::{BrokerConfig, providers};
use zooka_console::{Dial, Entry};
use zooka_security::sasl::Mechanism;
use zooka_security::{ClientSecurity, Secret};
use zooka_tools::{Bootstrap, Options};
use zooka_types::{Endpoint, HostPort, SecurityProtocol};

/// In the order in which they are tried.
const BY_PASSWORD: [Mechanism; 3] =
    [Mechanism::ScramSha512, Mechanism::ScramSha256, Mechanism::Plain];

const INSTEAD: &str = "run zooka console --command-config with your own credentials";

/// A way of logging in, with the user and the password.
type Login = (Mechanism, String, Secret);

/// Through the most guarded listener, since a plain one beside it may be for trusted hosts alone.
pub fn of_broker(config: &BrokerConfig, server: &Server, is_exposed_by_acls: bool) -> Entry {
    let rank = |endpoint: &&Endpoint| {
        let is_plain = endpoint.protocol == SecurityProtocol::Plaintext;
        let is_internal = endpoint.listener == *config.inter_broker_listener();
        let is_control = Some(&endpoint.listener) == config.control_plane_listener();
        // Of guarded listeners, the clients' has the visitors' accounts. Of plain ones, the
        // brokers' own is sure to lead to every broker.
        (!has_sasl(endpoint.protocol), is_plain, is_control, is_internal != is_plain)
    };
    let chosen = server.endpoints().iter().min_by_key(rank);
    let Some((endpoint, access)) =
        chosen.and_then(|at| Some((at.clone(), server.visitor_access(&at.listener)?)))
    else {
        return Entry::Closed("the broker has no listener for clients".to_owned());
    };
    let VisitorAccess { mechanisms, needs_certificate, .. } = access();
    let offered: Vec<_> = BY_PASSWORD.into_iter().filter(|it| mechanisms.contains(it)).collect();
    let (name, asks_login) = (endpoint.listener.clone(), has_sasl(endpoint.protocol));
    let connect = move |login: Option<&Login>| {
        let VisitorAccess { own_address, at_home, elsewhere, .. } = access();
        let mut client = client(vec![endpoint.address.clone()], logged_in(elsewhere, login));
        client.reach_directly(endpoint.address.clone(), own_address, logged_in(at_home, login));
        client
    };
    if needs_certificate || (asks_login && offered.is_empty()) {
        Entry::Closed(format!("listener {name} cannot be entered with a password; {INSTEAD}"))
    } else if asks_login {
        by_password(offered, connect)
    } else if is_exposed_by_acls {
        // The brokers would take every visitor for a client on this machine.
        let remedy = "put console.listener on loopback, or add a listener with SASL";
        Entry::Closed(format!("the cluster has ACLs and no logins; {remedy}"))
    } else {
        Entry::Open(Arc::new(move || connect(None)))
    }
}

/// A file with SASL and no credentials has each visitor log in. A file with credentials lends
/// them to every visitor, and so is for loopback alone.
pub fn of_command(bootstrap: &Bootstrap, file: Option<&Path>, is_local: bool) -> Result<Entry> {
    let given = file.map(providers::read_properties).transpose()?.unwrap_or_default();
    let setting = |key: &str| given.get(key).filter(|text| !text.trim().is_empty());
    let protocol = setting("security.protocol").and_then(|name| SecurityProtocol::from_name(name));
    let mechanisms = match setting("sasl.mechanism").map(|name| Mechanism::from_name(name)) {
        None => BY_PASSWORD.to_vec(),
        Some(named) => BY_PASSWORD.into_iter().filter(|it| Some(*it) == named).collect(),
    };
    let asks_login = protocol.is_some_and(has_sasl)
        && setting("sasl.jaas.config").is_none()
        && !mechanisms.is_empty();

    let mut options = Options::read(file, &[])?;
    if asks_login {
        let has_tls = protocol == Some(SecurityProtocol::SaslSsl);
        options.set("security.protocol", Some(if has_tls { "SSL" } else { "PLAINTEXT" }));
    }
    let named = bootstrap.client(&mut options, "", ("default.api.timeout.ms", 0))?;
    options.finish();
    let ClientSettings { bootstrap, security, .. } = named.settings().clone();
    let has_key = ["ssl.keystore.location", "ssl.keystore.key"].map(setting) != [None, None];
    ensure!(
        is_local || asks_login || (security.credentials.is_none() && !has_key),
        "every visitor would act with the credentials in --command-config; keep --listener on \
         loopback, or use SASL and leave sasl.jaas.config out, so that each visitor logs in"
    );
    let connect =
        move |login: Option<&Login>| client(bootstrap.clone(), logged_in(security.clone(), login));
    Ok(match asks_login {
        true => by_password(mechanisms, connect),
        false => Entry::Open(Arc::new(move || connect(None))),
    })
}

pub fn plain(brokers: Vec<HostPort>) -> Entry {
    Entry::Open(Arc::new(move || client(brokers.clone(), ClientSecurity::default())))
}

fn has_sasl(protocol: SecurityProtocol) -> bool {
    matches!(protocol, SecurityProtocol::SaslPlaintext | SecurityProtocol::SaslSsl)
}

fn by_password(
    mechanisms: Vec<Mechanism>,
    connect: impl Fn(Option<&Login>) -> Client + Send + Sync + 'static,
) -> Entry {
    let connect = Arc::new(connect);
    Entry::Login(Box::new(move |user, password| {
        let dial = |mechanism: &Mechanism| -> Dial {
            let (login, connect) =
                ((*mechanism, user.to_owned(), password.into()), connect.clone());
            Arc::new(move || connect(Some(&login)))
        };
        mechanisms.iter().map(dial).collect()
    }))
}

fn logged_in(security: ClientSecurity, login: Option<&Login>) -> ClientSecurity {
    match login {
        Some((mechanism, user, secret)) => security.with_password(*mechanism, user, secret.clone()),
        None => security,
    }
}

/// A page asks again soon, so a request gives up early.
fn client(bootstrap: Vec<HostPort>, security: ClientSecurity) -> Client {
    Client::new(ClientSettings {
        bootstrap,
        security,
        client_id: "zooka-console".to_owned(),
        request_timeout: Duration::from_secs(10),
        retry_for: Duration::from_secs(1),
        retry_pause: Duration::from_millis(100),
    })
}
