mod driver;
mod format;
mod random;
mod scenario;
