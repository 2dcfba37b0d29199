//! Access control, TLS and SASL.

table! {
    Key;
    CONFIG_PROVIDERS as Option<Vec<String>> = "config.providers": List, unlisted()
        => "The names of the providers that resolve references in settings: environment variables, files and directories.";
    AUTHORIZER_CLASS_NAME as String = "authorizer.class.name": String = "", one_of(&["kafka.security.authorizer.AclAuthorizer", "kafka.security.auth.SimpleAclAuthorizer", "org.apache.kafka.metadata.authorizer.StandardAuthorizer"])
        => "Any of Kafka's own authorizers turns ACLs on. Empty lets everyone do everything.";
    "authorizer.zookeeper.url": String, unlisted(), protective()
        => "Another ZooKeeper that holds the ACLs.";
    "create.topic.policy.class.name": Class, protective() => "A class that vets new topics.";
    "alter.config.policy.class.name": Class, protective()
        => "A class that vets changes to settings.";
    "alter.config.policy.kraft.compatibility.enable": Boolean = "false"
        => "Shows that class each change in the form that KRaft does.";
    SUPER_USERS as Option<String> = "super.users": String, unlisted()
        => "Principals that ACLs do not bind, as User:a;User:b.";
    ALLOW_EVERYONE_IF_NO_ACL_FOUND as bool = "allow.everyone.if.no.acl.found": Boolean = "false", unlisted()
        => "Opens a resource that has no ACL to everyone.";
    PRINCIPAL_BUILDER_CLASS as Option<String> =
        "principal.builder.class": Class = "org.apache.kafka.common.security.authenticator.DefaultKafkaPrincipalBuilder", per_broker()
        => "The class that names a connection's user. Only Kafka's own.";
    "security.providers": String => "Extra Java security providers.";
    CONNECTIONS_MAX_REAUTH_MS as Option<Duration> =
        "connections.max.reauth.ms": Long = "0"
        => "How long a SASL login lasts; 0 means for ever.";
    CONNECTION_FAILED_AUTHENTICATION_DELAY_MS as Duration =
        "connection.failed.authentication.delay.ms": Int = "100", min(0)
        => "The pause before a failed login is closed.";
    SSL_CLIENT_AUTH as String =
        "ssl.client.auth": String = "none", one_of(&["required", "requested", "none"]), per_broker()
        => "Whether clients show a certificate.";
    SSL_PRINCIPAL_MAPPING_RULES as String =
        "ssl.principal.mapping.rules": String = "DEFAULT"
        => "Rules from a certificate's subject to a user name.";
    SSL_ALLOW_DN_CHANGES as bool =
        "ssl.allow.dn.changes": Boolean = "false"
        => "Lets a replaced certificate have another subject.";
    SSL_ALLOW_SAN_CHANGES as bool =
        "ssl.allow.san.changes": Boolean = "false"
        => "Lets a replaced certificate have other host names.";
    "ssl.protocol": String = "TLSv1.3", per_broker() => "The preferred TLS version.";
    SSL_ENABLED_PROTOCOLS as Vec<String> =
        "ssl.enabled.protocols": List = "TLSv1.2,TLSv1.3", per_broker() => "The allowed TLS versions.";
    SSL_CIPHER_SUITES as Vec<String> =
        "ssl.cipher.suites": List = "", per_broker() => "The allowed ciphers.";
    "ssl.provider": String, per_broker() => "The Java provider of TLS.";
    SSL_KEYSTORE_TYPE as String =
        "ssl.keystore.type": String = "JKS", per_broker() => "The key store's format.";
    SSL_KEYSTORE_LOCATION as Option<String> =
        "ssl.keystore.location": String, per_broker() => "The key store's path.";
    SSL_KEYSTORE_PASSWORD as Option<String> =
        "ssl.keystore.password": Password, per_broker() => "The key store's password.";
    SSL_KEY_PASSWORD as Option<String> =
        "ssl.key.password": Password, per_broker() => "The private key's password.";
    SSL_KEYSTORE_KEY as Option<String> =
        "ssl.keystore.key": Password, per_broker() => "The private key, as PEM.";
    SSL_KEYSTORE_CERTIFICATE_CHAIN as Option<String> =
        "ssl.keystore.certificate.chain": Password, per_broker()
        => "The broker's certificates, as PEM.";
    SSL_TRUSTSTORE_TYPE as String =
        "ssl.truststore.type": String = "JKS", per_broker() => "The trust store's format.";
    SSL_TRUSTSTORE_LOCATION as Option<String> =
        "ssl.truststore.location": String, per_broker() => "The trust store's path.";
    SSL_TRUSTSTORE_PASSWORD as Option<String> =
        "ssl.truststore.password": Password, per_broker() => "The trust store's password.";
    SSL_TRUSTSTORE_CERTIFICATES as Option<String> =
        "ssl.truststore.certificates": Password, per_broker() => "The trusted certificates, as PEM.";
    "ssl.keymanager.algorithm": String = "SunX509", per_broker() => "Java's key manager.";
    "ssl.trustmanager.algorithm": String = "PKIX", per_broker() => "Java's trust manager.";
    SSL_ENDPOINT_IDENTIFICATION_ALGORITHM as String =
        "ssl.endpoint.identification.algorithm": String = "https", per_broker()
        => "How another broker's host name is verified.";
    "ssl.secure.random.implementation": String, per_broker() => "Java's source of randomness.";
    SSL_ENGINE_FACTORY_CLASS as Option<String> =
        "ssl.engine.factory.class": Class, per_broker() => "A class that sets up TLS. Only Kafka's own.";
    SASL_ENABLED_MECHANISMS as Vec<String> =
        "sasl.enabled.mechanisms": List = "GSSAPI", per_broker() => "The SASL mechanisms on offer.";
    SASL_MECHANISM_INTER_BROKER_PROTOCOL as String =
        "sasl.mechanism.inter.broker.protocol": String = "GSSAPI", per_broker()
        => "The mechanism between brokers.";
    SASL_JAAS_CONFIG as Option<String> =
        "sasl.jaas.config": Password, per_broker() => "A listener's login module and its secrets.";
    SASL_SERVER_MAX_RECEIVE_SIZE as i32 =
        "sasl.server.max.receive.size": Int = "524288" => "The largest request before a login.";
    SASL_SERVER_CALLBACK_HANDLER_CLASS as Option<String> =
        "sasl.server.callback.handler.class": Class => "A class that checks credentials. Only Kafka's own.";
    SASL_CLIENT_CALLBACK_HANDLER_CLASS as Option<String> =
        "sasl.client.callback.handler.class": Class
        => "A class that supplies the broker's credentials. Only Kafka's own.";
    SASL_LOGIN_CLASS as Option<String> =
        "sasl.login.class": Class => "A class that logs the broker in. Only Kafka's own.";
    SASL_LOGIN_CALLBACK_HANDLER_CLASS as Option<String> =
        "sasl.login.callback.handler.class": Class => "A class that serves that login. Only Kafka's own.";
    SASL_LOGIN_CONNECT_TIMEOUT_MS as Option<Duration> =
        "sasl.login.connect.timeout.ms": Int => "The time limit for reaching an identity provider.";
    SASL_LOGIN_READ_TIMEOUT_MS as Option<Duration> =
        "sasl.login.read.timeout.ms": Int => "The time limit for its answer.";
    "sasl.login.retry.backoff.ms": Long = "100" => "The first pause after a failed login.";
    "sasl.login.retry.backoff.max.ms": Long = "10000" => "The longest such pause.";
    SASL_LOGIN_REFRESH_WINDOW_FACTOR as f64 =
        "sasl.login.refresh.window.factor": Double = "0.8", per_broker()
        => "The share of a credential's life after which it is renewed.";
    "sasl.login.refresh.window.jitter": Double = "0.05", per_broker()
        => "A random addition to that share.";
    "sasl.login.refresh.min.period.seconds": Short = "60", per_broker()
        => "The least time between renewals.";
    "sasl.login.refresh.buffer.seconds": Short = "300", per_broker()
        => "How long before its end a credential is renewed at the latest.";
    "sasl.kerberos.service.name": String, per_broker() => "The broker's Kerberos service.";
    "sasl.kerberos.kinit.cmd": String = "/usr/bin/kinit", per_broker() => "The path of kinit.";
    "sasl.kerberos.principal.to.local.rules": List = "DEFAULT", per_broker()
        => "Rules from a Kerberos principal to a user name.";
    "sasl.kerberos.ticket.renew.window.factor": Double = "0.8", per_broker()
        => "The share of a ticket's life after which it is renewed.";
    "sasl.kerberos.ticket.renew.jitter": Double = "0.05", per_broker()
        => "A random addition to that share.";
    "sasl.kerberos.min.time.before.relogin": Long = "60000", per_broker()
        => "The least time between Kerberos logins.";
    SASL_OAUTHBEARER_TOKEN_ENDPOINT_URL as Option<String> =
        "sasl.oauthbearer.token.endpoint.url": String => "Where OAuth tokens come from.";
    SASL_OAUTHBEARER_JWKS_ENDPOINT_URL as Option<String> =
        "sasl.oauthbearer.jwks.endpoint.url": String => "Where the keys that sign them come from.";
    SASL_OAUTHBEARER_JWKS_ENDPOINT_REFRESH_MS as Duration =
        "sasl.oauthbearer.jwks.endpoint.refresh.ms": Long = "3600000"
        => "How often those keys are fetched.";
    "sasl.oauthbearer.jwks.endpoint.retry.backoff.ms": Long = "100"
        => "The first pause after that fails.";
    "sasl.oauthbearer.jwks.endpoint.retry.backoff.max.ms": Long = "10000"
        => "The longest such pause.";
    "sasl.oauthbearer.scope.claim.name": String = "scope"
        => "The claim that holds a token's scope.";
    SASL_OAUTHBEARER_SUB_CLAIM_NAME as String =
        "sasl.oauthbearer.sub.claim.name": String = "sub" => "The claim that holds its user.";
    SASL_OAUTHBEARER_CLOCK_SKEW_SECONDS as i32 =
        "sasl.oauthbearer.clock.skew.seconds": Int = "30" => "How far the issuer's clock may differ.";
    SASL_OAUTHBEARER_EXPECTED_AUDIENCE as Option<Vec<String>> =
        "sasl.oauthbearer.expected.audience": List => "The audiences that a token may name.";
    SASL_OAUTHBEARER_EXPECTED_ISSUER as Option<String> =
        "sasl.oauthbearer.expected.issuer": String => "The issuer that a token must name.";
    DELEGATION_TOKEN_SECRET_KEY as Option<String> =
        "delegation.token.secret.key": Password => "The secret that signs delegation tokens.";
    DELEGATION_TOKEN_MASTER_KEY as Option<String> =
        "delegation.token.master.key": Password => "An older name for that secret.";
    DELEGATION_TOKEN_MAX_LIFETIME_MS as i64 =
        "delegation.token.max.lifetime.ms": Long = "604800000", min(1)
        => "How long a token can be kept alive.";
    DELEGATION_TOKEN_EXPIRY_TIME_MS as i64 =
        "delegation.token.expiry.time.ms": Long = "86400000", min(1)
        => "How long it lives without renewal.";
    DELEGATION_TOKEN_EXPIRY_CHECK_INTERVAL_MS as Duration =
        "delegation.token.expiry.check.interval.ms": Long = "3600000", min(1)
        => "How often expired tokens are dropped.";
    PASSWORD_ENCODER_SECRET as Option<String> =
        "password.encoder.secret": Password
        => "The secret that encrypts passwords in dynamic settings.";
    PASSWORD_ENCODER_OLD_SECRET as Option<String> =
        "password.encoder.old.secret": Password => "The secret before it.";
    PASSWORD_ENCODER_KEYFACTORY_ALGORITHM as Option<String> =
        "password.encoder.keyfactory.algorithm": String => "How a key is derived from that secret.";
    PASSWORD_ENCODER_CIPHER_ALGORITHM as String =
        "password.encoder.cipher.algorithm": String = "AES/CBC/PKCS5Padding"
        => "The cipher for those passwords.";
    PASSWORD_ENCODER_KEY_LENGTH as i32 =
        "password.encoder.key.length": Int = "128", min(8) => "The bits in that key.";
    PASSWORD_ENCODER_ITERATIONS as i32 =
        "password.encoder.iterations": Int = "4096", min(1024) => "The rounds that derive it.";
}
