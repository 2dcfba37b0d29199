//! A value made from files, and made again when they change: new certificates need no restart.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::SystemTime;

use parking_lot::Mutex;

use crate::Error;

#[derive(Clone)]
pub struct Renewing<T>(Arc<Inner<T>>);

struct Inner<T> {
    files: Vec<PathBuf>,
    make: Box<dyn Fn() -> Result<T, Error> + Send + Sync>,
    /// With the files' times when it was last tried.
    latest: Mutex<(Vec<Option<SystemTime>>, T)>,
}

impl<T: Clone> Renewing<T> {
    pub fn new(
        files: Vec<PathBuf>,
        make: impl Fn() -> Result<T, Error> + Send + Sync + 'static,
    ) -> Result<Renewing<T>, Error> {
        let latest = Mutex::new((times(&files), make()?));
        Ok(Renewing(Arc::new(Inner { files, make: Box::new(make), latest })))
    }

    pub fn fixed(value: T) -> Renewing<T>
    where
        T: Send + Sync + 'static,
    {
        let latest = Mutex::new((Vec::new(), value.clone()));
        Renewing(Arc::new(Inner {
            files: Vec::new(),
            make: Box::new(move || Ok(value.clone())),
            latest,
        }))
    }

    /// While the files are unusable, as when they are half written, the last good value stays.
    pub fn current(&self) -> T {
        let (now, mut latest) = (times(&self.0.files), self.0.latest.lock());
        if latest.0 != now {
            latest.0 = now;
            match (self.0.make)() {
                Ok(renewed) => latest.1 = renewed,
                Err(error) => tracing::warn!("The old certificates stay in use: {error}"),
            }
        }
        latest.1.clone()
    }
}

fn times(files: &[PathBuf]) -> Vec<Option<SystemTime>> {
    files.iter().map(|file| file.metadata().and_then(|found| found.modified()).ok()).collect()
}
