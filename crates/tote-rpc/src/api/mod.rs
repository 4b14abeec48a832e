//! The socket's API: its methods, and the data that they exchange.
//!
//! The steps of a move, which only daemons call, are in the daemon.

mod chat_view;
mod kept;
mod methods;
mod pools;
mod setup;
mod types;

use std::collections::BTreeMap;

pub use chat_view::{CURRENT_WITHIN_MS, OUT_OF_REACH, sort_for_people};
pub use kept::*;
pub use methods::*;
pub use pools::*;
use serde::Serialize;
use serde::de::DeserializeOwned;
pub use setup::*;
pub use types::*;

/// Both ends of a link have the same one. It goes up with any change to what daemons exchange.
pub const LINK_VERSION: u32 = 5;

/// The `machine` of a chat that this daemon owns.
pub const HERE: &str = "here";

/// A client's environment, for the agents that it prompts. SECRETS-STAY: it is held in memory, and
/// removed from any request that goes to another machine.
pub type Env = BTreeMap<String, String>;

pub trait Request: Serialize + DeserializeOwned {
    const METHOD: &'static str;
    type Reply: Serialize + DeserializeOwned;
}

/// A method's name, and how to get the schemas of its parameters and its answer.
pub type Described = (&'static str, Describe, Describe);
type Describe = fn(&mut schemars::SchemaGenerator) -> schemars::Schema;

/// Declares plain API data: public fields, camelCase in JSON.
#[macro_export]
macro_rules! data {
    ($($(#[$meta:meta])* $vis:vis struct $name:ident {
        $($(#[$field_meta:meta])* $field:ident: $type:ty),* $(,)?
    })+) => {$(
        #[derive(Clone, Debug, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $(#[$meta])*
        $vis struct $name { $($(#[$field_meta])* pub $field: $type),* }
    )+};
}

/// Declares methods: `"name" => struct Parameters { … } -> Answer;`.
#[macro_export]
macro_rules! methods {
    ($(
        $(#[$meta:meta])*
        $method:literal => $vis:vis struct $name:ident $fields:tt -> $reply:ty;
    )+) => {
        $(
            $crate::data! { $(#[$meta])* $vis struct $name $fields }

            impl $crate::api::Request for $name {
                const METHOD: &'static str = concat!("_tote/", $method);
                type Reply = $reply;
            }
        )+

        #[doc(hidden)]
        pub const METHODS: &[$crate::api::Described] = &[$((
            <$name as $crate::api::Request>::METHOD,
            schemars::SchemaGenerator::subschema_for::<$name>,
            schemars::SchemaGenerator::subschema_for::<$reply>,
        )),+];
    };
}
