//! Who may do what, and how much. The decisions are here; the broker brings the requests.
//!
//! Internal to zooka: nothing here is promised to stay.

mod acl;
pub mod budget;
pub mod quota;

pub use acl::filter::{Filter, Matching};
pub use acl::table::{Asker, Table};
pub use acl::words::{Operation, PatternType, Permission, Resource, ResourceType};
pub use acl::{ANY_HOST, ANY_NAME, CLUSTER_NAME, Entry, Pattern, host_text, tree, znodes};
