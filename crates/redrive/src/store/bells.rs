//! Wakes this process's workers when a queue has gained work.

use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub(super) struct Bells(Mutex<HashMap<String, watch::Sender<()>>>);

impl Bells {
    pub(super) fn watch(&self, queue: &str) -> watch::Receiver<()> {
        self.0.lock().entry(queue.into()).or_default().subscribe()
    }

    pub(super) fn ring(&self, queue: &str) {
        if let Some(bell) = self.0.lock().get(queue) {
            bell.send_replace(());
        }
    }

    #[cfg(feature = "sqlite")]
    pub(super) fn is_watched(&self) -> bool {
        self.0.lock().values().any(|bell| bell.receiver_count() > 0)
    }
}

#[cfg(any(feature = "postgres", feature = "redis"))]
pub(super) use self::listener::Listener;

#[cfg(any(feature = "postgres", feature = "redis"))]
mod listener {
    use std::sync::Arc;
    use std::time::Duration;

    use tokio_util::task::AbortOnDropHandle;

    use super::*;

    /// Bells that a server rings, through a task that starts with the first watcher.
    #[derive(Default)]
    pub(in crate::store) struct Listener {
        pub(in crate::store) bells: Arc<Bells>,
        task: Mutex<Option<AbortOnDropHandle<()>>>,
    }

    impl Bells {
        /// For when wake-ups may have been missed.
        pub(in crate::store) fn ring_all(&self) {
            self.0.lock().values().for_each(|bell| bell.send_replace(()));
        }
    }

    impl Listener {
        /// A quiet connection is tested this often.
        pub(in crate::store) const PING: Duration = Duration::from_secs(10);

        /// `listen` rings the bells until its connection fails. Workers poll meanwhile, and report the fault.
        pub(in crate::store) fn watch<F>(
            &self,
            queue: &str,
            listen: impl Fn(Arc<Bells>) -> F + Send + 'static,
        ) -> watch::Receiver<()>
        where
            F: Future<Output = Option<()>> + Send,
        {
            let (mut task, bells) = (self.task.lock(), self.bells.clone());
            if task.as_ref().is_none_or(AbortOnDropHandle::is_finished) {
                *task = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                    loop {
                        listen(bells.clone()).await;
                        tokio::time::sleep(Duration::from_secs(1)).await;
                    }
                })));
            }
            self.bells.watch(queue)
        }
    }
}
