//! An agent's markdown as HTML in which its own markup stays text, and nothing loads by itself.

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd, html};
use tote_core::scene::plain;

pub(crate) fn to_html(text: &str) -> String {
    let (text, mut html) = (plain(text), String::new());
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let harmless = Parser::new_ext(&text, options).map(|event| match event {
        Event::Html(markup) | Event::InlineHtml(markup) => Event::Text(markup),
        Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
        Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
        Event::Start(
            Tag::Link { link_type, dest_url, title, id }
            | Tag::Image { link_type, dest_url, title, id },
        ) => match ["https://", "http://"].iter().any(|scheme| dest_url.starts_with(scheme)) {
            true => Event::Start(Tag::Link { link_type, dest_url, title, id }),
            false => Event::Html("<a>".into()),
        },
        Event::End(TagEnd::Image) => Event::End(TagEnd::Link),
        other => other,
    });
    html::push_html(&mut html, harmless);
    html
}

#[cfg(test)]
mod tests {
    #[test]
    fn markup_scripts_and_images_do_nothing() {
        let html =
            super::to_html("**a** <img src=x onerror=y> [b](javascript:c) ![d](https://e/\")");
        assert_eq!(
            html,
            "<p><strong>a</strong> &lt;img src=x onerror=y&gt; <a>b</a> <a href=\"https://e/%22\">d</a></p>\n"
        );
    }
}
