//! `awpd top`: the daemon, live, in a terminal.

use crate::operator::{self, Offer, Request};
use crate::status::{RobotStatus, Status};
use anyhow::ensure;
use awpd_control::model::Joint;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyModifiers};
use ratatui::layout::{Constraint, Layout};
use ratatui::style::{Color, Stylize};
use ratatui::text::{Line, Span};
use ratatui::widgets::{Block, Paragraph, Sparkline, Wrap};
use ratatui::{DefaultTerminal, Frame};
use std::io::IsTerminal;
use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc;
use std::time::{Duration, Instant};

const REFRESH: Duration = Duration::from_millis(100);
const STALE_AFTER: Duration = Duration::from_secs(1);
const BAR_CELLS: usize = 24;
/// A joint within this share of its range from an end, or of its speed limit, stands out.
const NEAR_LIMIT: f64 = 0.05;

pub fn run(state_dir: &Path) -> anyhow::Result<()> {
    ensure!(
        std::io::stdout().is_terminal(),
        "`awpd top` needs a terminal; scripts can use `awpd status --json`"
    );
    let first = (operator::offer(state_dir)?, operator::status(state_dir, false)?);
    let outcome = show(&mut ratatui::try_init()?, state_dir, first);
    ratatui::restore();
    outcome
}

fn show(
    terminal: &mut DefaultTerminal,
    state_dir: &Path,
    mut newest: (Offer, Status),
) -> anyhow::Result<()> {
    let (terminating, (send, news), dir) =
        (crate::catch_termination()?, mpsc::sync_channel(1), state_dir.to_owned());
    // A frozen daemon must not freeze the screen.
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(REFRESH);
            let _ = operator::offer(&dir).and_then(|offer| {
                Ok(send.try_send((offer, operator::status(&dir, false)?)).is_ok())
            });
        }
    });
    let mut heard = Instant::now();
    while !terminating.load(Relaxed) {
        if let Ok(fresh) = news.try_recv() {
            (newest, heard) = (fresh, Instant::now());
        }
        terminal.draw(|frame| draw(frame, &newest.0, &newest.1, heard.elapsed()))?;
        let Some(Event::Key(key)) = event::poll(REFRESH)?.then(event::read).transpose()? else {
            continue;
        };
        match key.code {
            KeyCode::Char('e') => operator::order(state_dir, Request::Estop)?,
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => break,
            KeyCode::Char('q') | KeyCode::Esc => break,
            _ => {}
        }
    }
    Ok(())
}

fn text(text: impl AsRef<str>) -> Span<'static> {
    crate::printable(text.as_ref()).replace(['\n', '\t'], " ").into()
}

fn draw(frame: &mut Frame, offer: &Offer, status: &Status, silence: Duration) {
    let headline = match status.state.as_str() {
        _ if silence > STALE_AFTER => {
            text(format!(" STALE: no answer for {} s ", silence.as_secs())).black().on_yellow()
        }
        "estop" => text(" E-STOP ").white().on_red(),
        "offline" => text(" offline ").black().on_yellow(),
        state => text(format!(" {state} ")).black().on_green(),
    };
    let robots = offer.embodiments.iter().zip(&status.robots);
    let joints: Vec<_> =
        robots.flat_map(|(robot, now)| robot_lines(&robot.model.joints, now)).collect();
    let mut sessions: Vec<Line> = status
        .sessions
        .iter()
        .map(|session| text(crate::status::session_line(session)).into())
        .collect();
    sessions.extend(status.sensors.iter().map(|it| {
        text(format!("sensor {}: {}", it.id, it.fault.as_deref().unwrap_or("live"))).into()
    }));
    let timing = &status.timing;
    let loop_lines = vec![
        Line::from(format!("lateness      {}", timing.lateness)),
        Line::from(format!("work          {}", timing.work)),
        Line::from(format!("sense to act  {}", timing.sense_to_act)),
    ];
    let heights = [
        Constraint::Length(1),
        Constraint::Length(3),
        Constraint::Length(joints.len() as u16 + 1),
        Constraint::Length(4),
        Constraint::Fill(1),
        Constraint::Max(4),
    ];
    let [head, stop_area, joint_area, loop_area, session_area, plot_area] =
        Layout::vertical(heights).areas(frame.area());
    let block = |title: String| Block::new().title(title.bold().underlined());
    let keys = text(format!("  {}   e: e-stop   q: quit", status.url));
    frame.render_widget(Line::from(vec![headline.bold(), keys]), head);
    frame.render_widget(
        Paragraph::new(last_stop(status))
            .wrap(Wrap { trim: true })
            .block(block("Last stop".into())),
        stop_area,
    );
    frame.render_widget(Paragraph::new(joints).block(block("Joints".into())), joint_area);
    let real_time = if status.realtime { "" } else { "; NOT real-time" };
    let title = format!("Loop: {} cycles, {} skipped{real_time}", status.cycle, status.overruns);
    frame.render_widget(Paragraph::new(loop_lines).block(block(title)), loop_area);
    frame.render_widget(
        Paragraph::new(sessions).block(block(format!("Sessions: {}", status.sessions.len()))),
        session_area,
    );
    let worst_us: Vec<_> =
        timing.recent.iter().map(|second| second.lateness_us.ceil() as u64).collect();
    let title =
        format!("Each second's latest cycle, up to {} µs", worst_us.iter().max().unwrap_or(&0));
    frame.render_widget(Sparkline::default().data(worst_us).block(block(title)), plot_area);
}

fn last_stop(status: &Status) -> Line<'static> {
    let stops =
        status.robots.iter().rev().filter_map(|robot| Some((&robot.id, robot.last_stop.as_ref()?)));
    let Some((id, stop)) = stops.max_by_key(|(_, stop)| stop.began_ns) else {
        return "none".into();
    };
    let (ago_s, travel_mm) = (stop.ago_s, stop.tip_travel_m * 1000.0);
    text(format!(
        "{id}, {ago_s:.0} s ago: {} (braked for {} ms and {travel_mm:.0} mm)",
        stop.message, stop.braking_ms
    ))
    .into()
}

fn robot_lines(joints: &[Joint], now: &RobotStatus) -> Vec<Line<'static>> {
    let trouble =
        now.fault.as_ref().or(now.outside.as_ref()).map(|why| text(format!(": {why}")).red());
    let title = Line::from_iter(
        [text(format!("{} is {}", now.id, now.phase)).bold()].into_iter().chain(trouble),
    );
    let lines = joints.iter().zip(now.q.iter().zip(&now.dq)).map(|(joint, (q, dq))| {
        let (place, speed) =
            ((q - joint.min) / (joint.max - joint.min), dq.abs() / joint.max_velocity);
        let colour = |share: f64| if share > 1.0 - NEAR_LIMIT { Color::Red } else { Color::Green };
        let mark = (place.clamp(0.0, 1.0) * (BAR_CELLS - 1) as f64).round() as usize;
        let bar: String = (0..BAR_CELLS).map(|cell| if cell == mark { '█' } else { '─' }).collect();
        let end = |end: f64| if joint.is_continuous() { "∞".into() } else { format!("{end:.2}") };
        Line::from(vec![
            text(format!(
                "  {:16.16} {q:7.3} {:3} {:>6} ",
                joint.name,
                joint.unit(),
                end(joint.min)
            )),
            text(bar).fg(colour(place.max(1.0 - place))),
            text(format!(" {:<6}", end(joint.max))),
            text(format!("speed {:3.0}%", speed * 100.0)).fg(colour(speed)),
        ])
    });
    [title].into_iter().chain(lines).collect()
}
