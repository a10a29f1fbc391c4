use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::termios::{LocalFlags, SetArg, Termios, tcgetattr, tcsetattr};

use super::{Query, RunDirArg, interruption, print};
use crate::daemon::socket::{self, Request};
use crate::failure::Kind;
use crate::report::{FlowFilter, FlowList, Trend, plain};

const KEY_WAIT_MS: u16 = 50;

#[derive(clap::Args)]
pub struct Args {
    /// How often to draw
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = humantime::parse_duration)]
    interval: Duration,
    #[command(flatten)]
    place: RunDirArg,
}

/// The terminal's second screen, with keys that need no Enter. Dropping it puts both back.
struct Screen(Option<Termios>);

impl Screen {
    fn enter() -> Result<Self> {
        let screen = Self(tcgetattr(io::stdin()).ok());
        if let Some(mut keys) = screen.0.clone() {
            keys.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO);
            tcsetattr(io::stdin(), SetArg::TCSANOW, &keys)?;
        }
        print("\x1b[?1049h\x1b[?25l").map(|()| screen)
    }

    fn draw(&self, text: &str, (rows, columns): (u16, u16)) -> Result<()> {
        let lines = text.lines().take(usize::from(rows).saturating_sub(1));
        let lines = lines.map(|line| {
            format!(
                "{}\x1b[K\n",
                console::truncate_str(line, usize::from(columns).saturating_sub(1), "")
            )
        });
        print(format_args!("\x1b[H{}\x1b[J\n\x1b[A", lines.collect::<String>().trim_end()))
    }

    fn is_quit_pressed(&self) -> bool {
        let (stdin, mut key) = (io::stdin(), [0]);
        let mut keys = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
        let is_waiting = poll(&mut keys[..usize::from(self.0.is_some())], KEY_WAIT_MS) == Ok(1);
        is_waiting
            && (nix::unistd::read(&stdin, &mut key) != Ok(1) || key.eq_ignore_ascii_case(b"q"))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ =
            print("\x1b[?25h\x1b[?1049l").and_then(|()| Ok(io::Write::flush(&mut io::stdout())?));
        let _ = self.0.as_ref().map(|keys| tcsetattr(io::stdin(), SetArg::TCSANOW, keys));
    }
}

impl Args {
    fn view(&self, trend: &mut Trend, (rows, columns): (u16, u16)) -> Result<String> {
        let status = socket::status(&self.place.run_dir)?;
        trend.add(&status, usize::from(columns));
        let request =
            Request::Flows(FlowFilter { limit: Some(rows.into()), ..FlowFilter::default() });
        let flows: FlowList = Query::parse(&socket::ask_for_text(&self.place.run_dir, &request)?)?;
        Ok(format!("{status}\n{trend}\n{flows}"))
    }

    pub fn run(self) -> Result<()> {
        if !io::stdout().is_terminal() {
            return Err(Kind::Usage.error(
                "this needs a terminal: scripts can use `viplane status` and `viplane flows`",
            ));
        }
        socket::status(&self.place.run_dir)?;
        let (interrupted, screen, mut trend) =
            (interruption()?, Screen::enter()?, Trend::default());
        loop {
            let (size, drawn) = (console::Term::stdout().size(), Instant::now());
            let view =
                self.view(&mut trend, size).unwrap_or_else(|error| plain(&format!("{error:#}")));
            screen.draw(&format!("q quits. {view}"), size)?;
            loop {
                if screen.is_quit_pressed() || interrupted.load(Relaxed) {
                    return Ok(());
                }
                if drawn.elapsed() >= self.interval {
                    break;
                }
            }
        }
    }
}
