//! ZooKeeper's keys for TLS and logins, and its JAAS sections.

use std::path::Path;

use zooka_config::properties::items;
use zooka_security::jaas::Jaas;
use zooka_security::tls::{ClientAuth, Tls};
use zooka_security::zookeeper::{self, Login, TlsSettings};
use zooka_security::{Error, Renewing};

use super::keys::Keys;
use crate::machine::Identity;
use crate::{Gate, PeerCredentials, PeerSecurity, Security};

const SCHEMES: [&str; 4] = ["sasl", "x509", "digest", "ip"];
const PROVIDERS: [&str; 4] = ["SASL", "X509", "Digest", "IP"];

pub fn read(keys: &mut Keys, in_quorum: bool) -> Result<Security, String> {
    let jaas = match keys.text("java.security.auth.login.config") {
        Some(path) => {
            Jaas::read(Path::new(path.trim_start_matches('=').trim_start_matches("file:")))
        }
        None => Jaas::from_environment(),
    };
    let jaas = jaas.map_err(text)?;
    let mut security = Security::default();
    logins(keys, &jaas, &mut security)?;

    let secure_address = super::address(keys, "secureClientPort", None)?;
    let takes_both = keys.take_exact_switch("client.portUnification", "true");
    if secure_address.is_some() || takes_both {
        let only = |served: &'static str| {
            move |value: &str| value.eq_ignore_ascii_case(served).then_some(())
        };
        keys.parsed("ssl.authProvider", "x509, the only one served", only("x509"))?;
        let expected = "false: a client's certificate is judged by its issuer";
        keys.parsed("ssl.clientHostnameVerification", expected, only("false"))?;
        let (gate, _) = gate(keys, "ssl.")?;
        if takes_both {
            security.gate = Gate { allows_plaintext: true, ..gate.clone() };
        }
        security.secure_port = secure_address.map(|address| (address, gate));
    }
    if in_quorum {
        security.peers = peers(keys, &jaas)?;
    }
    Ok(security)
}

fn logins(keys: &mut Keys, jaas: &Jaas, security: &mut Security) -> Result<(), String> {
    for (key, class) in keys.take_all("authProvider.") {
        let name =
            class.rsplit('.').next().and_then(|name| name.strip_suffix("AuthenticationProvider"));
        if !class.is_empty() && !name.is_some_and(|name| PROVIDERS.contains(&name)) {
            return Err(format!(
                "{key:?} is {class:?}, and the keeper runs no Java; it has only ZooKeeper's own \
                 providers for {SCHEMES:?}"
            ));
        }
    }
    let section = keys.text("sasl.serverconfig").unwrap_or("Server".to_owned());
    security.users = zookeeper::users(jaas, &section).map_err(text)?;
    if let Some(password) = keys.text("SASLAuthenticationProvider.superPassword") {
        security.users.insert("super".to_owned(), password.into());
    }
    let numbered = keys.take_all("superUser.").into_iter().map(|(_, user)| user);
    let named = keys.text("superUser").into_iter().chain(numbered);
    let named = named.map(|user| Identity::new("sasl", &user));
    let subject = keys.text("X509AuthenticationProvider.superUser");
    security.super_users = named.chain(subject.map(|it| Identity::new("x509", &it))).collect();

    let schemes = |list: &str| {
        let schemes = Vec::from_iter(items(list).map(str::to_lowercase));
        schemes.iter().all(|scheme| SCHEMES.contains(&&**scheme)).then_some(schemes)
    };
    let expected = format!("some of {}", SCHEMES.join(", "));
    let listed = keys.parsed("enforce.auth.schemes", &expected, schemes)?;
    let required = &mut security.required_schemes;
    required
        .extend(keys.parsed("requireClientAuthScheme", &expected, schemes)?.unwrap_or_default());
    if keys.switch("enforce.auth.enabled")? == Some(true) {
        let listed = listed.filter(|listed| !listed.is_empty());
        *required = listed.ok_or_else(|| keys.missing("enforce.auth.schemes", "sasl"))?;
    }
    if keys.switch("sessionRequireClientSASLAuth")? == Some(true) {
        *required = vec!["sasl".to_owned()];
    }
    if *required == ["sasl"] && security.users.is_empty() {
        return Err(lacking("clients must log in by SASL", &section));
    }
    Ok(())
}

fn peers(keys: &mut Keys, jaas: &Jaas) -> Result<PeerSecurity, String> {
    let mut peers = PeerSecurity::default();
    let uses_tls = keys.switch("sslQuorum")?.unwrap_or(false);
    let takes_both = keys.switch("portUnification")?.unwrap_or(false);
    let mut credentials = PeerCredentials::default();
    if uses_tls || takes_both {
        let (gate, settings) = gate(keys, "ssl.quorum.")?;
        let checks_hosts = keys.switch("ssl.quorum.hostnameVerification")?.unwrap_or(true);
        peers.gate = Gate { allows_plaintext: takes_both, ..gate };
        peers.checks_hosts =
            keys.switch("ssl.quorum.clientHostnameVerification")? != Some(false) && checks_hosts;
        if uses_tls {
            let make =
                Renewing::new(settings.files(), move || settings.load()?.client(checks_hosts));
            credentials.tls = Some(make.map_err(text)?);
        }
    }

    let mut switch = |name| keys.switch(&format!("quorum.auth.{name}")).map(|on| on == Some(true));
    let (is_enabled, logs_in) = (switch("enableSasl")?, switch("learnerRequireSasl")?);
    peers.requires_login = switch("serverRequireSasl")?;
    if peers.requires_login && !logs_in || logs_in && !is_enabled {
        return Err("quorum.auth.serverRequireSasl needs quorum.auth.learnerRequireSasl, which \
                    needs quorum.auth.enableSasl; set those to true too"
            .to_owned());
    }
    let mut section = |side, default: &str| {
        keys.text(&format!("quorum.auth.{side}.saslLoginContext")).unwrap_or(default.to_owned())
    };
    let (server, learner) =
        (section("server", "QuorumServer"), section("learner", "QuorumLearner"));
    if is_enabled {
        peers.users = zookeeper::users(jaas, &server).map_err(text)?;
        if peers.users.is_empty() {
            return Err(lacking("quorum.auth.enableSasl is set", &server));
        }
    }
    if logs_in {
        let login = Login::from_section(jaas, &learner).map_err(text)?;
        let reason = "quorum.auth.learnerRequireSasl is set";
        credentials.login = Some(login.ok_or_else(|| lacking(reason, &learner))?);
    }
    Ok(PeerSecurity { credentials, ..peers })
}

fn gate(keys: &mut Keys, prefix: &str) -> Result<(Gate, TlsSettings), String> {
    let settings = TlsSettings::new(prefix, |key| keys.text(key)).map_err(text)?;
    let choice = |value: &str| match &*value.to_lowercase() {
        "need" => Some(ClientAuth::Required),
        "want" => Some(ClientAuth::Requested),
        "none" => Some(ClientAuth::None),
        _ => None,
    };
    let client_auth = keys.parsed(&format!("{prefix}clientAuth"), "need, want or none", choice)?;
    let client_auth = client_auth.unwrap_or(ClientAuth::Required);
    match settings.load().map_err(text)? {
        Tls { identity: None, .. } => {
            return Err(keys.missing(&format!("{prefix}keyStore.location"), "/etc/zk/key.p12"));
        }
        // The system's authorities would let anyone in who can buy a certificate.
        Tls { trust: None, .. } if client_auth != ClientAuth::None => {
            return Err(keys.missing(&format!("{prefix}trustStore.location"), "/etc/zk/trust.p12"));
        }
        _ => {}
    }
    let own = settings.clone();
    let tls = Renewing::new(settings.files(), move || own.load()?.server(client_auth));
    Ok((Gate { tls: Some(tls.map_err(text)?), allows_plaintext: false }, settings))
}

fn lacking(reason: &str, section: &str) -> String {
    format!(
        "{reason}, but no JAAS section {section:?} names a user; write one, and name its file in \
         SERVER_JVMFLAGS with -Djava.security.auth.login.config="
    )
}

fn text(error: Error) -> String {
    error.0
}
