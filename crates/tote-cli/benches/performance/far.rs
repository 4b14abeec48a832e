//! Working with a chat that is on another machine.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::thread::sleep;
use std::time::Duration;

use tote_testkit::{Machine, Run, Sshd, Wire, eventually};

use crate::{at_most, await_closely, machine, median, repository, row, timed};

const MEGABYTES: usize = 500;

fn over_ssh() -> (Machine, Machine, Sshd) {
    let (laptop, server) = (machine("laptop"), machine("server"));
    std::fs::remove_dir(&server.project).unwrap();
    let sshd = Sshd::serving(&server);
    (laptop, server, sshd)
}

pub(crate) fn forwarded_port() {
    let (laptop, _server, sshd) = over_ssh();
    laptop.sh(&format!("tote machine add cloud {}; tote new c; tote move c cloud", sshd.arguments));
    let source = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = source.local_addr().unwrap().port();
    std::thread::spawn(move || {
        let megabyte: Vec<u8> = (0..1_000_000).map(|_| fastrand::u8(..)).collect();
        for mut stream in source.incoming().flatten() {
            let _ = (0..MEGABYTES).try_for_each(|_| stream.write_all(&megabyte));
        }
    });
    let ports = laptop.keep_running(&format!("ports c {port}"));
    let by_tote = ports.await_line(|_| true)["local"].as_u64().unwrap() as u16;
    let by_ssh = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let mut ssh = laptop.command("ssh");
    ssh.arg("-F").arg(&sshd.client_config).args([
        "-N",
        "-L",
        &format!("{by_ssh}:127.0.0.1:{port}"),
        "far",
    ]);
    let mut ssh = ssh.spawn().unwrap();
    let rate = |port: u16| {
        let mut stream = eventually("the forward", || TcpStream::connect(("127.0.0.1", port)).ok());
        let (mut buffer, mut total) = (vec![0; 1 << 20], 0);
        let took = timed(|| {
            while let count @ 1.. = stream.read(&mut buffer).unwrap() {
                total += count;
            }
        });
        assert_eq!(total, MEGABYTES * 1_000_000);
        MEGABYTES as f64 * 1000.0 / took
    };
    let runs = [(); 5].map(|()| [by_tote, by_ssh].map(rate));
    ssh.kill().and_then(|()| ssh.wait()).unwrap();
    let [ours, theirs] = [0, 1].map(|at| median(runs.iter().map(|run| run[at])));
    let verdict = if ours / theirs >= 0.8 { "met" } else { "**missed**" };
    println!(
        "| A forwarded port's throughput | {:.2} x | at least 0.8 x | {ours:.0} MB/s; `ssh -L` \
         {theirs:.0} MB/s | {verdict} |",
        ours / theirs
    );
}

pub(crate) fn watch_lag() {
    for files in [2500, 50_000] {
        let (laptop, server, sshd) = over_ssh();
        repository(&laptop, files);
        laptop.sh(&format!(
            "tote machine add cloud {}; tote new c; tote move c cloud; sleep 5; sync",
            sshd.arguments
        ));
        let watch = laptop.keep_running("sync c --watch");
        watch.await_line(|_| true);
        let lag = |number: u32| {
            sleep(Duration::from_secs(3));
            server.write("src/1/1.txt", number.to_string());
            timed(|| await_closely(|| laptop.read("src/1/1.txt") == number.to_string()))
        };
        let lags: Vec<f64> = (0..9).map(lag).collect();
        let work = format!("`sync --watch`: a far edit shows here, among {files} files");
        row(&work, median(lags.clone()), 1000.0, "ms", at_most(&lags));
    }
}

pub(crate) fn prompt_during_a_copy() {
    let (laptop, _server, sshd) = over_ssh();
    let wire = Wire::to(&sshd);
    laptop.sh(&format!(
        "tote machine add cloud {}; tote new far --on cloud --cwd '~'",
        wire.arguments
    ));
    laptop.sh("head -c 50000000 /dev/urandom > large; tote new c");
    wire.limit_to_mbit(20);
    let moving = laptop.spawn("move c cloud");
    sleep(Duration::from_secs(3));
    let prompt = |_| {
        sleep(Duration::from_millis(300));
        timed(|| laptop.tote("send far --no-wait hello"))
    };
    let times: Vec<f64> = (0..21).map(prompt).collect();
    assert_eq!(laptop.tote("show c")["machine"], "here", "the copy was over too soon");
    assert_eq!(Run::of(moving).code, 0);
    row(
        "A prompt's acknowledgement during a copy at 20 Mbit/s",
        median(times.clone()),
        300.0,
        "ms",
        at_most(&times),
    );
}
