//! The open chat's items as rows. Only those on the screen are ever laid out.

use std::collections::HashMap;

use ratatui::style::{Color, Style, Stylize};
use ratatui::text::{Line, Span};
use tote_core::Seq;
use tote_core::scene::{Item, Scene, Tone, Tool, brief, plain};
use unicode_width::UnicodeWidthChar;

/// Of a diff, until the calls are unfolded.
const FOLDED_DIFF_LINES: usize = 12;
const LAID_OUT_ITEMS: usize = 500;

/// An item, and a row of it.
type Position = (usize, usize);

#[derive(Default)]
pub(crate) struct Transcript {
    pub scene: Scene,
    /// None follows the end.
    pub top: Option<Position>,
    unfolded: bool,
    size: (usize, usize),
    laid_out: HashMap<usize, (Seq, Vec<Line<'static>>)>,
}

impl Transcript {
    pub(crate) fn toggle_folding(&mut self) {
        self.unfolded = !self.unfolded;
        self.laid_out.clear();
    }

    fn rows(&mut self, at: usize) -> &[Line<'static>] {
        let (changed, item) = &self.scene.items[at];
        if self.laid_out.get(&at).is_none_or(|(seen, _)| seen != changed) {
            let is_aside = |item: &Item| {
                matches!(item, Item::Tool(_) | Item::Notice { .. } | Item::Thought { .. })
            };
            let gap = at > 0 && !(is_aside(item) && is_aside(&self.scene.items[at - 1].1));
            let lines =
                gap.then(Line::default).into_iter().chain(lines(item, self.unfolded, self.size.0));
            self.laid_out
                .insert(at, (*changed, lines.flat_map(|line| wrap(&line, self.size.0)).collect()));
        }
        &self.laid_out[&at].1
    }

    fn back(&mut self, (mut item, mut row): Position, mut rows: usize) -> Position {
        while rows > row && item > 0 {
            rows -= row;
            item -= 1;
            row = self.rows(item).len();
        }
        (item, row.saturating_sub(rows))
    }

    fn top_at_the_end(&mut self) -> Position {
        self.back((self.scene.items.len(), 0), self.size.1)
    }

    pub(crate) fn page(&mut self, up: bool) {
        let end = self.top_at_the_end();
        let step = self.size.1.saturating_sub(2).max(1);
        let (mut item, mut row) = self.top.unwrap_or(end);
        if up {
            (item, row) = self.back((item, row), step);
        } else {
            row += step;
            while item < end.0 && row >= self.rows(item).len() {
                row -= self.rows(item).len();
                item += 1;
            }
        }
        self.top = Some((item, row)).filter(|top| *top < end);
    }

    pub(crate) fn visible(&mut self, size: (usize, usize)) -> Vec<Line<'static>> {
        if std::mem::replace(&mut self.size, size).0 != size.0
            || self.laid_out.len() > LAID_OUT_ITEMS
        {
            self.laid_out.clear();
        }
        let ((first, mut skipped), mut rows) =
            (self.top.unwrap_or_else(|| self.top_at_the_end()), Vec::new());
        for at in first..self.scene.items.len() {
            let room = size.1 - rows.len();
            rows.extend(
                self.rows(at).iter().skip(std::mem::take(&mut skipped)).take(room).cloned(),
            );
            if rows.len() == size.1 {
                break;
            }
        }
        rows
    }
}

pub(crate) fn style(tone: Tone) -> Style {
    match tone {
        Tone::Quiet => Style::new().dim(),
        Tone::Move => Style::new().magenta(),
        Tone::Warning => Style::new().yellow(),
        Tone::Error => Style::new().red(),
    }
}

fn each_line(prefix: &str, text: &str, style: Style) -> Vec<Line<'static>> {
    text.lines().map(|line| Line::styled(format!("{prefix}{line}"), style)).collect()
}

fn lines(item: &Item, unfolded: bool, width: usize) -> Vec<Line<'static>> {
    match item {
        Item::Prompt { text } => each_line("▌ ", text, Style::new().cyan().bold()),
        Item::Reply { text } => markdown(text),
        Item::Thought { text } if unfolded => each_line("  ", text, Style::new().dim().italic()),
        Item::Thought { text } => vec![brief(text, width.saturating_sub(2)).dim().italic().into()],
        Item::Notice { tone: Tone::Move, text } => each_line("→ ", text, style(Tone::Move).bold()),
        Item::Notice { tone, text } => each_line("· ", text, style(*tone)),
        Item::Tool(call) => tool(call, unfolded, width),
    }
}

fn tool(call: &Tool, unfolded: bool, width: usize) -> Vec<Line<'static>> {
    let mark = match call.status.as_str() {
        "completed" => "✓ ".green(),
        "failed" => "✗ ".red(),
        "cut" => "– ".dim(),
        _ => "● ".yellow(),
    };
    let mut lines = vec![Line::from(vec![
        mark,
        brief(&call.title, if unfolded { usize::MAX } else { width.saturating_sub(3) }).into(),
    ])];
    let shown = if unfolded { call.diff.len() } else { FOLDED_DIFF_LINES };
    lines.extend(call.diff.iter().take(shown).map(|line| {
        let style = match line.chars().next() {
            Some('+') => Style::new().green(),
            Some('-') => Style::new().red(),
            _ => Style::new().dim(),
        };
        Line::styled(format!("  {line}"), style)
    }));
    lines
        .extend((call.diff.len() > shown).then(|| {
            format!("  … {} more lines; t unfolds", call.diff.len() - shown).dim().into()
        }));
    lines.extend(each_line("  ", if unfolded { &call.output } else { "" }, Style::new().dim()));
    lines
}

/// The library's own colours assume a dark terminal.
fn markdown(text: &str) -> Vec<Line<'static>> {
    let neutral = |style: Style| {
        let coloured = style.fg.is_some() || style.bg.is_some();
        Style { fg: coloured.then_some(Color::Blue), bg: None, ..style }
    };
    let owned = |line: Line| {
        Line::from_iter(line.spans.iter().map(|span| {
            Span::styled(span.content.to_string(), neutral(line.style.patch(span.style)))
        }))
    };
    tui_markdown::from_str(text).lines.into_iter().map(owned).collect()
}

/// Breaks at spaces where it can. All foreign text passes through here, and comes out as text.
pub(crate) fn wrap(line: &Line, width: usize) -> Vec<Line<'static>> {
    let cells = line.spans.iter().flat_map(|span| {
        let text = plain(&span.content).replace('\t', "    ").replace('\n', " ");
        text.chars().map(|c| (c, line.style.patch(span.style))).collect::<Vec<_>>()
    });
    let columns =
        |row: &[(char, Style)]| row.iter().map(|(c, _)| c.width().unwrap_or(0)).sum::<usize>();
    let mut rows = Vec::new();
    let mut row = Vec::new();
    let mut used = 0;
    for cell in cells {
        if used + columns(&[cell]) > width {
            let at = row
                .iter()
                .rposition(|(c, _)| *c == ' ')
                .filter(|at| *at > row.len() / 2)
                .map_or(row.len(), |at| at + 1);
            let rest = row.split_off(at);
            rows.push(std::mem::replace(&mut row, rest));
            used = columns(&row);
        }
        used += columns(&[cell]);
        row.push(cell);
    }
    let spans = |row: Vec<(char, Style)>| {
        Line::from_iter(
            row.chunk_by(|a, b| a.1 == b.1)
                .map(|run| Span::styled(String::from_iter(run.iter().map(|(c, _)| c)), run[0].1)),
        )
    };
    rows.into_iter().chain([row]).map(spans).collect()
}
