//! A throw-away Kafka cluster inside a Rust test.
//!
//! Its brokers and its ZooKeeper run on threads of their own, on free ports of 127.0.0.1, with
//! their data in a temporary directory. Dropping the [`Cluster`] stops them and removes the data.
//! Every call blocks, and may be made with or without an async runtime.
//!
//! ```
//! let cluster = zooka::Cluster::start(1)?;
//!
//! // Give this to any Kafka client, as bootstrap.servers.
//! let address = cluster.bootstrap_servers();
//! std::net::TcpStream::connect(&address)?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! A cluster takes Kafka's settings, and its brokers can be stopped and started again:
//!
//! ```
//! let mut cluster = zooka::Cluster::builder().brokers(3).set("num.partitions", 6).start()?;
//! let address = cluster.address(2)?;
//!
//! cluster.stop_broker(2)?;
//! assert!(std::net::TcpStream::connect(&address).is_err());
//!
//! cluster.start_broker(2)?;
//! assert!(std::net::TcpStream::connect(&address).is_ok());
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The servers log through [`tracing`].

#![warn(missing_docs)]

mod throwaway;

pub use throwaway::{Builder, Cluster, Error};

#[cfg(doctest)]
#[doc = include_str!("../../../docs/in-tests.md")]
struct ManualsExampleRuns;
