mod assignors;
mod driver;
mod format;
mod ownership;
mod random;
mod record;
mod scenario;
