//! The data of pools.

use serde::{Deserialize, Serialize};
use tote_core::Name;

use crate::data;

data! {
    /// Each folder that is sent to it gets a container or a pod of its own.
    pub struct Pool {
        name: Name,
        image: String,
        /// The words that run its `docker`, `podman` or `kubectl`.
        program: Vec<String>,
        kind: PoolKind,
        /// The tote that its members get. By default the daemon's own, or else the image's.
        prebuilt: Option<Prebuilt>,
    }

    pub struct Kubernetes {
        /// A partial Pod, in YAML or JSON.
        template: Option<String>,
        /// The size of each home volume. With null, a home lasts only as long as its pod.
        storage: Option<String>,
        storage_class: Option<String>,
    }

    pub struct Prebuilt {
        /// The path or URL of a program, of a release's archive, or of a release's folder.
        address: String,
        sha256: Option<String>,
    }

    pub struct PoolView { pool: Pool, members: Vec<Name> }

    #[derive(Default)]
    pub struct Retired {
        /// The chats that the machine had, or whose fate only it could tell.
        stranded: Vec<Name>,
        /// What a pool's engine could not be made to delete.
        not_deleted: Vec<String>,
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum PoolKind {
    Container {
        /// For `docker run`.
        options: Vec<String>,
    },
    Kubernetes(Kubernetes),
}

/// What would be lost with a machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Holding {
    Nothing,
    /// Or their replicas.
    Chats,
    /// Files, of which this names one.
    OnlyCopy(String),
}
