//! An editor's prompt, as text and attachments.

use std::path::Path;

use percent_encoding::percent_decode_str;
use serde_json::Value;
use tote_core::{Attachment, Extras};
use tote_rpc::api;

use crate::commands::env;

/// A file in the editor's `folder` is named from there, so that the name holds after a move.
fn place(uri: &str, folder: &str) -> String {
    let Some(path) = uri.strip_prefix("file://") else { return uri.into() };
    let path = percent_decode_str(path).decode_utf8_lossy();
    let inside = Path::new(&*path).strip_prefix(folder).ok().and_then(Path::to_str);
    inside.map_or(&*path, |inside| if inside.is_empty() { "." } else { inside }).into()
}

/// Text that an editor embeds joins the text, which every agent can take.
pub(super) fn read(chat: String, folder: &str, blocks: &[Value]) -> api::Send {
    let mut parts = Vec::new();
    let mut extras = Extras::default();
    for block in blocks {
        let inner = block.get("resource").unwrap_or(block);
        let field = |key: &str| inner[key].as_str();
        match (field("text"), field("uri"), field("data").or(field("blob"))) {
            (Some(text), None, _) => parts.push(text.to_owned()),
            (Some(text), Some(uri), _) => {
                let name = place(uri, folder);
                parts.push(format!("\n<file name={name:?}>\n{text}\n</file>\n"))
            }
            (None, uri, Some(data)) => {
                let mime_type = field("mimeType").unwrap_or("application/octet-stream");
                extras.files.push(Attachment {
                    name: tote_core::Name::like(uri.unwrap_or(&mime_type.replace('/', "."))),
                    mime_type: mime_type.into(),
                    data: data.into(),
                });
            }
            (None, uri, None) => parts.extend(uri.map(|uri| format!(" `{}` ", place(uri, folder)))),
        }
    }
    let text = if parts.is_empty() && !extras.files.is_empty() {
        "See the attachment.".into()
    } else {
        parts.concat()
    };
    api::Send { extras, ..api::Send::text(chat, text, env()) }
}
