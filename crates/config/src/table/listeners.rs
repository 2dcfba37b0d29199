//! Listeners, connections and requests.

table! {
    Key;
    LISTENERS as String = "listeners": String = "PLAINTEXT://:9092", per_broker(), read_at_start()
        => "Where to listen, as NAME://host:port. An empty host means every interface, and port 0 a free port.";
    ADVERTISED_LISTENERS as Option<String> = "advertised.listeners": String, per_broker(), read_at_start()
        => "The addresses that clients are told to use, where they differ from listeners.";
    LISTENER_SECURITY_PROTOCOL_MAP as String = "listener.security.protocol.map": String = "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT", per_broker(), read_at_start()
        => "Each listener's protocol, as NAME:PROTOCOL.";
    INTER_BROKER_LISTENER_NAME as Option<String> = "inter.broker.listener.name": String
        => "The listener that brokers use between them.";
    SECURITY_INTER_BROKER_PROTOCOL as String = "security.inter.broker.protocol": String = "PLAINTEXT", one_of(&["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"])
        => "Picks the listener between brokers by its protocol's name.";
    CONTROL_PLANE_LISTENER_NAME as Option<String> = "control.plane.listener.name": String
        => "A listener kept for the controller's requests.";
    "num.network.threads": Int = "3", min(1), cluster_wide()
        => "The threads that serve sockets.";
    SOCKET_SEND_BUFFER_BYTES as i32 = "socket.send.buffer.bytes": Int = "102400"
        => "A connection's send buffer; -1 leaves it to the system.";
    SOCKET_RECEIVE_BUFFER_BYTES as i32 = "socket.receive.buffer.bytes": Int = "102400"
        => "A connection's receive buffer; -1 leaves it to the system.";
    SOCKET_REQUEST_MAX_BYTES as i32 = "socket.request.max.bytes": Int = "104857600", min(1)
        => "The largest request. A larger one closes its connection.";
    "socket.listen.backlog.size": Int = "50", min(1)
        => "Connections that may wait to be accepted.";
    CONNECTIONS_MAX_IDLE_MS as Option<Duration> = "connections.max.idle.ms": Long = "600000"
        => "A connection that is silent this long is closed.";
    FETCH_MAX_BYTES as i32 = "fetch.max.bytes": Int = "57671680", min(1024)
        => "The most that one fetch returns, unless its first batch is larger.";
    MAX_INCREMENTAL_FETCH_SESSION_CACHE_SLOTS as i32 = "max.incremental.fetch.session.cache.slots": Int = "1000", min(0)
        => "Fetch sessions that the broker remembers.";
    REQUEST_TIMEOUT_MS as Duration = "request.timeout.ms": Int = "30000"
        => "How long a broker waits for another broker's answer.";
    "socket.connection.setup.timeout.ms": Long = "10000"
        => "The first time limit for connecting to another broker.";
    "socket.connection.setup.timeout.max.ms": Long = "30000"
        => "How far that limit grows after failures.";
    "max.request.partition.size.limit": Int = "2000", min(1)
        => "Partitions in one page of DescribeTopicPartitions.";
    "early.start.listeners": String => "Listeners that open before the authorizer is ready.";
}
