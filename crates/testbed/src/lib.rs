//! Private stores for Redrive's own tests, and the macro that runs a test on each kind.

use std::path::Path;

use tempfile::TempDir;

/// Makes a test of each `async fn(&TestStore)` or `fn(&TestStore)` on every kind of store.
#[macro_export]
macro_rules! on_every_store {
    (async: $($test:ident),+ $(,)?) => {
        $crate::on_every_store!(@kinds [#[tokio::test(flavor = "multi_thread", worker_threads = 2)]] [async] [.await] $($test)+);
    };
    ($($test:ident),+ $(,)?) => {
        $crate::on_every_store!(@kinds [#[test]] [] [] $($test)+);
    };
    (@kinds $attribute:tt $async:tt $await:tt $($test:ident)+) => {
        mod sqlite {
            $($crate::on_every_store!(@one $attribute [] $async $await sqlite $test);)+
        }
    };
    (@one [$($attribute:tt)*] [$($ignore:tt)*] [$($async:tt)*] [$($await:tt)*] $kind:ident $test:ident) => {
        $($attribute)* $($ignore)*
        $($async)* fn $test() {
            super::$test(&$crate::TestStore::$kind()) $($await)*;
        }
    };
}

/// An empty store that goes away when this is dropped.
pub struct TestStore {
    url: String,
    folder: TempDir,
}

/// The store takes no writes until this is dropped.
pub struct Outage {
    _lock: rusqlite::Connection,
}

impl TestStore {
    /// A SQLite file that does not exist yet.
    pub fn sqlite() -> Self {
        let folder = TempDir::new().unwrap();
        Self { url: format!("sqlite://{}/store.db", folder.path().display()), folder }
    }

    /// Its URL.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// A folder for the test's own files.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Runs the function while no process is in the middle of a write, as when freezing one: a process
    /// that is frozen with SQLite's lock holds up all the others.
    pub fn between_writes(&self, act: impl FnOnce()) {
        let _lock = self.outage();
        act();
    }

    /// Takes the store down.
    pub fn outage(&self) -> Outage {
        let lock = rusqlite::Connection::open(self.folder().join("store.db")).unwrap();
        lock.execute_batch("PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE").unwrap();
        Outage { _lock: lock }
    }
}
