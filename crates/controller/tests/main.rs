mod cluster;
mod cost;
mod random;
mod scenario;
mod tree;
