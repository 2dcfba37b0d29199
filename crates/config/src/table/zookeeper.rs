//! The broker's identity, and where its metadata lives.

table! {
    Key;
    BROKER_ID as i32 = "broker.id": Int = "-1", min(-1)
        => "This broker's id; -1 takes it from the log directory, or generates one.";
    NODE_ID as i32 = "node.id": Int = "-1", min(-1) => "Another name for broker.id.";
    BROKER_ID_GENERATION_ENABLE as bool = "broker.id.generation.enable": Boolean = "true"
        => "Whether a broker with no id generates one.";
    RESERVED_BROKER_MAX_ID as i32 = "reserved.broker.max.id": Int = "1000", min(0)
        => "The highest id that may be set by hand. Generated ids lie above it.";
    BROKER_RACK as Option<String> = "broker.rack": String
        => "This broker's rack or zone. A partition's replicas are spread across racks.";
    ZOOKEEPER_CONNECT as Option<String> = "zookeeper.connect": String
        => "The ensemble, as host:port,host:port/chroot. Unset, the keeper runs inside the broker.";
    KEEPER_LISTENER as String = "keeper.listener": String = "localhost:2181", unlisted()
        => "zooka only. Where the keeper inside serves ZooKeeper tools; on a controller, only if set.";
    KEEPER_DATA_DIR as Option<String> = "keeper.data.dir": String, unlisted()
        => "zooka only. Where that keeper stores its data; unset, in a log directory.";
    ZOOKEEPER_SESSION_TIMEOUT_MS as Duration = "zookeeper.session.timeout.ms": Int = "18000", min(1)
        => "How long a silent broker stays registered.";
    ZOOKEEPER_CONNECTION_TIMEOUT_MS as Option<Duration> = "zookeeper.connection.timeout.ms": Int
        => "How long to try to reach ZooKeeper at the start; unset, the session timeout.";
    "zookeeper.max.in.flight.requests": Int = "10", min(1)
        => "Requests sent to ZooKeeper ahead of their answers.";
    ZOOKEEPER_SET_ACL as bool = "zookeeper.set.acl": Boolean = "false"
        => "Protects the znodes that the broker creates with ACLs.";
    ZOOKEEPER_SSL_CLIENT_ENABLE as bool = "zookeeper.ssl.client.enable": Boolean = "false"
        => "Connects to ZooKeeper over TLS.";
    "zookeeper.clientCnxnSocket": String
        => "The socket class of ZooKeeper's Java client. zooka has TLS with any.";
    ZOOKEEPER_SSL_KEYSTORE_LOCATION as Option<String> = "zookeeper.ssl.keystore.location": String
        => "The key store shown to ZooKeeper.";
    ZOOKEEPER_SSL_KEYSTORE_PASSWORD as Option<String> = "zookeeper.ssl.keystore.password": Password
        => "The password of that key store.";
    ZOOKEEPER_SSL_KEYSTORE_TYPE as Option<String> = "zookeeper.ssl.keystore.type": String
        => "The format of that key store. zooka tells it by the content.";
    ZOOKEEPER_SSL_TRUSTSTORE_LOCATION as Option<String> = "zookeeper.ssl.truststore.location": String
        => "The store of certificates trusted for ZooKeeper.";
    ZOOKEEPER_SSL_TRUSTSTORE_PASSWORD as Option<String> = "zookeeper.ssl.truststore.password": Password
        => "The password of that trust store.";
    ZOOKEEPER_SSL_TRUSTSTORE_TYPE as Option<String> = "zookeeper.ssl.truststore.type": String
        => "The format of that trust store. zooka tells it by the content.";
    "zookeeper.ssl.protocol": String = "TLSv1.2" => "The TLS version preferred with ZooKeeper.";
    ZOOKEEPER_SSL_ENABLED_PROTOCOLS as Option<Vec<String>> = "zookeeper.ssl.enabled.protocols": List
        => "The TLS versions allowed with ZooKeeper.";
    ZOOKEEPER_SSL_CIPHER_SUITES as Option<Vec<String>> = "zookeeper.ssl.cipher.suites": List
        => "The ciphers allowed with ZooKeeper.";
    ZOOKEEPER_SSL_ENDPOINT_IDENTIFICATION_ALGORITHM as String = "zookeeper.ssl.endpoint.identification.algorithm": String = "HTTPS"
        => "How ZooKeeper's host name is verified; empty, it is not.";
    "zookeeper.ssl.crl.enable": Boolean = "false"
        => "Checks ZooKeeper's certificate against revocation lists.";
    "zookeeper.ssl.ocsp.enable": Boolean = "false" => "Checks ZooKeeper's certificate by OCSP.";
}
