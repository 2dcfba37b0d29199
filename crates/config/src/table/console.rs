//! The web console, and the endpoints for monitoring beside it.

table! {
    Key;
    CONSOLE_LISTENER as String = "console.listener": String = "127.0.0.1:9180", unlisted()
        => "zooka only. Where the console and /metrics are served; empty for nowhere.";
    CONSOLE_READ_ONLY as Option<bool> = "console.read.only": Boolean, unlisted()
        => "zooka only. Whether the console refuses changes; unset, it does off loopback.";
    CONSOLE_ALLOWED_HOSTS as Vec<String> = "console.allowed.hosts": List = "", unlisted()
        => "zooka only. More host names by which the console may be called; * allows any.";
}
