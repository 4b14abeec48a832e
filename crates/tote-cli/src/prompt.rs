//! Reading a prompt, and the files that go with it.

use std::io::Read;
use std::path::Path;

use base64::prelude::{BASE64_STANDARD, Engine};
use tote_core::chat::{MAX_FILES_BYTES, MAX_PROMPT_BYTES, Refusal};
use tote_core::{Attachment, Extras, Name};
use tote_rpc::{Code, Error, Result};

fn read(
    from: std::io::Result<impl Read>,
    what: &Path,
    limit: usize,
    refusal: Refusal,
) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    let count = from.and_then(|from| from.take(limit as u64 + 1).read_to_end(&mut bytes));
    let count = count.map_err(|cause| {
        Code::Usage
            .error(format!("cannot read {}: {cause}", what.display()))
            .hint("give a readable file")
    })?;
    if count > limit { Err(refusal.into()) } else { Ok(bytes) }
}

fn clean(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n")
}

/// A prompt may begin with a dash, as a list does. A mistyped flag must not pass for one.
pub(crate) fn argument(word: &str) -> Result<String, &'static str> {
    let like_a_flag =
        word.len() > 1 && word.starts_with('-') && !word.contains(char::is_whitespace);
    if like_a_flag && !std::env::args_os().any(|word| word == "--") {
        return Err("there is no such flag; if it is the prompt, put `--` before it");
    }
    Ok(word.into())
}

/// UTF-16 with no byte-order mark is valid UTF-8, but for its zeros.
fn utf8(bytes: &[u8]) -> Option<&str> {
    str::from_utf8(bytes).ok().filter(|text| !text.contains('\0'))
}

fn not_utf8(what: impl std::fmt::Display) -> Error {
    Code::Usage.error(format!("{what} is not UTF-8 text")).hint("save it as UTF-8")
}

/// The argument itself, or for `-` standard input.
pub(crate) fn text(argument: String) -> Result<String> {
    if argument != "-" {
        return Ok(argument);
    }
    let bytes = read(
        Ok(std::io::stdin()),
        "standard input".as_ref(),
        MAX_PROMPT_BYTES,
        Refusal::PromptTooLarge,
    )?;
    utf8(&bytes).map(clean).ok_or_else(|| not_utf8("the prompt"))
}

/// A text file joins the text, which every agent can take. Anything else is attached.
pub(crate) fn attach(path: &Path, text: &mut String, extras: &mut Extras) -> Result<()> {
    let bytes = read(std::fs::File::open(path), path, MAX_FILES_BYTES, Refusal::FilesTooLarge)?;
    let name = Name::like(&path.file_name().unwrap_or_default().to_string_lossy());
    let mime_type = mime_guess::from_path(path).first_or_octet_stream();
    let is_utf16 = bytes.starts_with(b"\xff\xfe") || bytes.starts_with(b"\xfe\xff");
    match utf8(&bytes) {
        Some(content) => {
            *text += &format!("\n\n<file name=\"{name}\">\n{}\n</file>", clean(content).trim_end())
        }
        None if is_utf16 || mime_type.type_() == "text" => return Err(not_utf8(path.display())),
        None => extras.files.push(Attachment {
            name,
            mime_type: mime_type.to_string(),
            data: BASE64_STANDARD.encode(bytes).into(),
        }),
    }
    Ok(())
}

pub(crate) fn name_for_folder(folder: &str) -> Name {
    Name::like(&Path::new(folder).file_name().unwrap_or_default().to_string_lossy())
}
