//! An agent's markdown as HTML in which its own markup stays text, and nothing loads by itself.

use linkify::LinkFinder;
use pulldown_cmark::{
    CodeBlockKind, Event, LinkType, Options, Parser, Tag, TagEnd, TextMergeStream, html,
};
use tote_core::scene::plain;

pub(crate) fn to_html(text: &str) -> String {
    let text = plain(text);
    let mut html = String::new();
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    // Inside a link or a code block, an address stays text.
    let mut depth = 0;
    let mut addresses = Vec::new();
    let events = TextMergeStream::new(Parser::new_ext(&text, options)).flat_map(|event| {
        match &event {
            Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                depth += 1;
                addresses.push(dest_url.to_string());
                if !is_on_the_web(dest_url) {
                    return Vec::new();
                }
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                depth -= 1;
                // A file's path leads nowhere here, but is worth reading.
                if let Some(path) = addresses.pop().filter(|address| !is_on_the_web(address)) {
                    return vec![Event::Text(" ".into()), Event::Code(path.into())];
                }
            }
            Event::Start(Tag::CodeBlock(_)) => depth += 1,
            Event::End(TagEnd::CodeBlock) => depth -= 1,
            Event::Text(text) if depth == 0 => return with_links(text),
            _ => {}
        }
        vec![harmless(event)]
    });
    html::push_html(&mut html, events);
    // Text has no `<` by now, so these match only the library's own tags. The page allows no inline
    // style.
    html.replace("<th style=\"text-align: ", "<th class=\"")
        .replace("<td style=\"text-align: ", "<td class=\"")
        .replace("<a href=", "<a target=\"_blank\" rel=\"noreferrer\" href=")
}

fn is_on_the_web(address: &str) -> bool {
    ["https://", "http://"].iter().any(|scheme| address.starts_with(scheme))
}

fn harmless(event: Event) -> Event {
    match event {
        Event::Html(markup) | Event::InlineHtml(markup) => Event::Text(markup),
        Event::Start(Tag::HtmlBlock) => Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)),
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::CodeBlock),
        Event::TaskListMarker(is_done) => Event::Text(if is_done { "☑ " } else { "☐ " }.into()),
        // Agents break a line where they mean to.
        Event::SoftBreak => Event::HardBreak,
        Event::Start(Tag::Image { link_type, dest_url, title, id }) => {
            Event::Start(Tag::Link { link_type, dest_url, title, id })
        }
        Event::End(TagEnd::Image) => Event::End(TagEnd::Link),
        other => other,
    }
}

fn with_links(text: &str) -> Vec<Event<'static>> {
    let mut events = Vec::new();
    for span in LinkFinder::new().spans(text) {
        let words = || span.as_str().to_owned().into();
        if span.kind().is_some() && is_on_the_web(span.as_str()) {
            let link = Tag::Link {
                link_type: LinkType::Autolink,
                dest_url: words(),
                title: "".into(),
                id: "".into(),
            };
            events.extend([Event::Start(link), Event::Text(words()), Event::End(TagEnd::Link)]);
        } else {
            events.push(Event::Text(words()));
        }
    }
    events
}

#[cfg(test)]
mod tests {
    #[test]
    fn markup_scripts_and_images_do_nothing() {
        let html =
            super::to_html("**a** <img src=x onerror=y> [b](javascript:c) ![d](https://e/\")");
        assert_eq!(
            html,
            "<p><strong>a</strong> &lt;img src=x onerror=y&gt; b <code>javascript:c</code> <a \
             target=\"_blank\" rel=\"noreferrer\" href=\"https://e/%22\">d</a></p>\n"
        );
    }
}
