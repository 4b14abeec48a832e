//! Values and locks by key.

use std::collections::HashMap;
use std::hash::Hash;
use std::sync::{Arc, Mutex, Weak};

use tokio::sync::OwnedMutexGuard;

use crate::lock;

/// Values by key, each for as long as something else keeps it.
pub(crate) struct Live<K, V>(Mutex<HashMap<K, Weak<V>>>);

impl<K, V> Default for Live<K, V> {
    fn default() -> Self {
        Live(Mutex::default())
    }
}

impl<K: Eq + Hash, V> Live<K, V> {
    pub(crate) fn get(&self, key: &K) -> Option<Arc<V>> {
        lock(&self.0).get(key)?.upgrade()
    }

    pub(crate) fn insert(&self, key: K, value: &Arc<V>) {
        let mut all = lock(&self.0);
        all.retain(|_, value| value.strong_count() > 0);
        all.insert(key, Arc::downgrade(value));
    }

    /// The value for `key`, which is made if there is none.
    pub(crate) fn of(&self, key: K) -> Arc<V>
    where
        V: Default,
    {
        let mut all = lock(&self.0);
        all.retain(|_, value| value.strong_count() > 0);
        let found = all.get(&key).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(key, Arc::downgrade(&found));
        found
    }
}

/// A lock for each key.
pub(crate) type Locks<K> = Live<K, tokio::sync::Mutex<()>>;

impl<K: Eq + Hash> Locks<K> {
    pub(crate) async fn lock(&self, key: K) -> OwnedMutexGuard<()> {
        self.of(key).lock_owned().await
    }
}
