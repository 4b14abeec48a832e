//! The screen: chats on the left, the open one on the right.

use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Margin, Rect};
use ratatui::style::{Style, Stylize};
use ratatui::text::{Line, Span, Text};
use ratatui::widgets::{Block, BorderType, Borders, Clear, List, ListState, Padding, Paragraph};
use ratatui_textarea::{TextArea, WrapMode};
use tote_core::scene::{Scene, Tone, plain};
use tote_core::{Outcome, Status};
use tote_rpc::Calls;
use tote_rpc::api::ChatView;
use unicode_width::UnicodeWidthStr;

use crate::app::App;
use crate::dialog::Body;
use crate::glance::Glance;
use crate::keys::HELP;
use crate::transcript::{style, wrap};

const REQUEST_ROWS: usize = 8;

pub(crate) fn screen<D: Calls>(app: &mut App<D>, frame: &mut Frame) {
    let footer = footer(app, frame.area().width);
    let [main, bottom] =
        Layout::vertical([Constraint::Fill(1), Constraint::Length(footer.len() as u16)])
            .areas(frame.area());
    let [left, right] =
        Layout::horizontal([Constraint::Length((main.width / 3).min(48)), Constraint::Fill(1)])
            .areas(main);
    frame.render_widget(Paragraph::new(footer), bottom);
    list(app, frame, left);
    match app.chat().cloned() {
        Some(chat) => open_chat(app, &chat, frame, right.inner(Margin::new(1, 0))),
        None => frame.render_widget(
            Line::from("No chats yet. Press n to start one.").centered(),
            right.centered_vertically(Constraint::Length(1)),
        ),
    }
    dialog(app, frame, main);
}

fn footer<D>(app: &App<D>, width: u16) -> Vec<Line<'static>> {
    let (tone, text) = match &app.message {
        _ if app.offline => (Tone::Error, "The daemon does not answer; still trying"),
        Some((tone, text)) => (*tone, text.as_str()),
        None if app.dialog.as_ref().is_some_and(|dialog| matches!(dialog.body, Body::Help)) => {
            (Tone::Quiet, "Any key closes this")
        }
        None if app.dialog.is_some() => (Tone::Quiet, "Enter chooses · Esc goes back"),
        None if app.composing => (
            Tone::Quiet,
            "Enter sends · Ctrl-S steers · Ctrl-J new line · ↑ earlier · Esc to the list",
        ),
        None => (
            Tone::Quiet,
            "Enter opens · n new · m move · s stop · D diff · ! shell · ? help · q quit",
        ),
    };
    wrap(&Line::styled(text, style(tone)), width.into()).into_iter().take(4).collect()
}

fn status(chat: &ChatView) -> (&'static str, Style) {
    match chat.status {
        Status::Waiting | Status::InDoubt => ("!", Style::new().yellow().bold()),
        Status::Held => ("✗", Style::new().red()),
        Status::Idle if chat.last_outcome == Some(Outcome::Failed) => ("✗", Style::new().red()),
        Status::Running => ("●", Style::new().green()),
        Status::Moving => ("→", Style::new().magenta()),
        Status::Idle => ("○", Style::new().dim()),
        Status::Unreachable => ("?", Style::new().dim()),
    }
}

/// The end of a path says more than its start.
fn tail(path: &str, width: u16) -> String {
    match path.chars().count().saturating_sub(width.into()) {
        0 => path.into(),
        excess => format!("…{}", path.chars().skip(excess + 1).collect::<String>()),
    }
}

fn entry(chat: &ChatView, glance: Option<&Glance>) -> Text<'static> {
    let (mark, style) = status(chat);
    let cover = match &chat.standby {
        _ if chat.replica => " replica".dim(),
        Some(standby) if standby.covered && !chat.is_safe_to_leave() => " behind".yellow(),
        Some(_) if !chat.is_safe_to_leave() => " uncovered".yellow(),
        Some(_) if chat.has_work() => " covered".green(),
        Some(_) | None => Span::default(),
    };
    let name = Line::from(vec![
        Span::styled(format!("  {mark} "), style),
        chat.name.to_string().into(),
        cover,
    ]);
    let below = |text: &str| Line::from(format!("    {}", plain(text).replace('\n', " ")));
    let facts = glance.map(|glance| glance.facts(chat)).filter(|facts| !facts.is_empty());
    let trouble = chat.trouble(std::time::SystemTime::now().into());
    let latest = match chat.waiting_for_in_short().or(trouble.as_deref()) {
        Some(what) => Some(below(what).yellow()),
        None => glance.and_then(Glance::last_line).map(|line| below(line).dim()),
    };
    [Some(name), facts.map(|facts| below(&facts).dim()), latest].into_iter().flatten().collect()
}

fn list<D>(app: &App<D>, frame: &mut Frame, area: Rect) {
    let mut lines = Vec::<Text>::new();
    let mut state = ListState::default();
    let mut before = None::<&ChatView>;
    for chat in &app.chats {
        let same_machine = before.is_some_and(|before| before.machine == chat.machine);
        if !same_machine {
            lines.extend(before.map(|_| Text::raw(" ")));
            lines.push(plain(&chat.machine).bold().into());
        }
        if !same_machine || before.is_some_and(|before| before.cwd != chat.cwd) {
            lines.push(
                format!(" {}", tail(&plain(chat.folder_in_words()), area.width.saturating_sub(3)))
                    .dim()
                    .into(),
            );
        }
        if Some(&chat.id) == app.selected.as_ref() {
            state.select(Some(lines.len()));
        }
        lines.push(entry(chat, app.glances.get(&chat.id)));
        before = Some(chat);
    }
    let marked = if app.composing { Style::new().bold() } else { Style::new().reversed() };
    frame.render_stateful_widget(
        List::new(lines)
            .highlight_style(marked)
            .block(Block::new().borders(Borders::RIGHT).border_style(Style::new().dim())),
        area,
        &mut state,
    );
}

fn standby(chat: &ChatView) -> Span<'static> {
    let words = chat.whereabouts().map(|words| plain(format_args!("  {words}")));
    let style = if chat.is_safe_to_leave() { Style::new().green() } else { Style::new().yellow() };
    Span::styled(words.unwrap_or_default(), style)
}

fn header(chat: &ChatView, scene: &Scene) -> Vec<Line<'static>> {
    let tokens =
        scene.usage.map(|(used, size)| format!("{}k/{}k tokens", used.div_ceil(1000), size / 1000));
    let facts = [
        Some(chat.agent.to_string()),
        chat.model.clone(),
        chat.mode.clone(),
        Some(format!("policy {}", chat.policy)),
        tokens,
        chat.usage.in_words(),
        chat.allowance.in_words().map(|left| format!("{left} left")),
    ];
    let place = if chat.machine == tote_rpc::api::HERE {
        " here".into()
    } else {
        format!(" on {}", chat.machine)
    };
    vec![
        Line::from(vec![
            chat.name.to_string().bold(),
            "  ".into(),
            Span::styled(chat.status_in_words(), status(chat).1),
            plain(place).into(),
            standby(chat),
        ]),
        plain(facts.into_iter().flatten().collect::<Vec<_>>().join(" · ")).dim().into(),
    ]
}

/// What stands between the transcript and the composer: the plan, the queue and a request.
fn cards(chat: &ChatView, scene: &Scene, composing: bool, width: usize) -> Vec<Line<'static>> {
    let done = scene.plan.iter().take_while(|(_, status)| status == "completed").count();
    let steps = scene
        .plan
        .iter()
        .enumerate()
        .skip(done.saturating_sub(1))
        .take(if done < scene.plan.len() { 3 } else { 0 });
    let mut lines: Vec<Line> = steps
        .map(|(at, (step, status))| {
            Line::styled(
                format!(
                    "[{}] {}/{} {step}",
                    if status == "completed" { 'x' } else { ' ' },
                    at + 1,
                    scene.plan.len()
                ),
                if status == "in_progress" { Style::new().blue() } else { Style::new().dim() },
            )
        })
        .collect();
    let retry = chat.resume_at.map(|at| format!(", going on at {at}")).unwrap_or_default();
    lines.extend((!chat.queue.is_empty()).then(|| {
        format!(
            "{} queued{}{retry}",
            chat.queue.len(),
            if chat.held.is_empty() { "" } else { ", held" }
        )
        .dim()
        .into()
    }));
    let mut rows: Vec<Line> =
        lines.iter().filter_map(|line| wrap(line, width).into_iter().next()).collect();
    if let Some(open) = chat.pending.first() {
        let keys = if open.form.is_some() {
            "y answer · d decline"
        } else {
            "y allow · a always · d deny"
        };
        let mut card = wrap(&open.title.clone().bold().into(), width.saturating_sub(2));
        if let more @ 1.. = card.len().saturating_sub(REQUEST_ROWS) {
            card.truncate(REQUEST_ROWS);
            card.push(format!("… and {more} more lines, shown above").yellow().into());
        }
        card.push(format!("{}{keys}", if composing { "Esc, then " } else { "" }).into());
        rows.extend(card.into_iter().map(barred));
    } else if let Some(what) = chat.waiting_for_in_short() {
        rows.extend(
            wrap(&what.to_owned().bold().into(), width.saturating_sub(2)).into_iter().map(barred),
        );
    }
    if !rows.is_empty() {
        rows.insert(0, Line::default());
    }
    rows
}

fn barred(line: Line) -> Line {
    Line::from(["┃ ".yellow()].into_iter().chain(line.spans).collect::<Vec<_>>())
}

fn text_box(input: &mut TextArea, focused: bool) {
    input.set_cursor_line_style(Style::new());
    input.set_cursor_style(if focused { Style::new().reversed() } else { Style::new() });
}

fn open_chat<D>(app: &mut App<D>, chat: &ChatView, frame: &mut Frame, area: Rect) {
    let scene = &app.transcript.scene;
    let width = usize::from(area.width);
    let account = app.absence.iter().flat_map(|absence| absence.lines_about(chat));
    let account = account.map(|line| plain(format_args!("│ {line}")).cyan().into());
    let cards: Vec<Line> = account.chain(cards(chat, scene, app.composing, width)).collect();
    let header = header(chat, scene);
    let typed: usize = app
        .composer
        .lines()
        .iter()
        .map(|line| line.width() / width.saturating_sub(2).max(1) + 1)
        .sum();
    let heights = [
        Constraint::Length(3),
        Constraint::Fill(1),
        Constraint::Length(cards.len() as u16),
        Constraint::Length(typed.min(8) as u16 + 2),
    ];
    let [top, middle, below, bottom] = Layout::vertical(heights).areas(area);
    frame.render_widget(Paragraph::new(header), top);
    frame.render_widget(
        Paragraph::new(app.transcript.visible((width, middle.height.into()))),
        middle,
    );
    frame.render_widget(Paragraph::new(cards), below);

    let border = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(if app.composing { Style::new().cyan() } else { Style::new().dim() });
    text_box(&mut app.composer, app.composing && app.dialog.is_none());
    app.composer.set_wrap_mode(WrapMode::WordOrGlyph);
    app.composer.set_block(if app.transcript.top.is_some() {
        border.title(" PgDn for newer ")
    } else {
        border
    });
    frame.render_widget(&app.composer, bottom);
}

fn dialog<D>(app: &mut App<D>, frame: &mut Frame, area: Rect) {
    let Some(dialog) = &mut app.dialog else { return };
    let title = wrap(&dialog.title.clone().bold().into(), 58);
    let rows = match &dialog.body {
        Body::Menu(choices, _) => choices.len().min(14),
        Body::Input(_) => 1,
        Body::Help => HELP.len(),
    };
    let area =
        area.centered(Constraint::Length(62), Constraint::Length((title.len() + rows + 2) as u16));
    let border = Block::bordered()
        .border_type(BorderType::Rounded)
        .border_style(Style::new().cyan())
        .padding(Padding::horizontal(1));
    let [top, body] =
        Layout::vertical([Constraint::Length(title.len() as u16), Constraint::Fill(1)])
            .areas(border.inner(area));
    frame.render_widget(Clear, area);
    frame.render_widget(border, area);
    frame.render_widget(Paragraph::new(title), top);
    match &mut dialog.body {
        Body::Menu(choices, at) => {
            let list = List::new(choices.iter().map(|(_, label)| plain(label)))
                .highlight_symbol("› ")
                .highlight_style(Style::new().reversed());
            frame.render_stateful_widget(
                list,
                body,
                &mut ListState::default().with_selected(Some(*at)),
            );
        }
        Body::Input(input) => {
            text_box(input, true);
            frame.render_widget(&**input, body);
        }
        Body::Help => frame.render_widget(
            List::new(
                HELP.map(|(keys, what)| Line::from(vec![format!("{keys:15}").cyan(), what.into()])),
            ),
            body,
        ),
    }
}
