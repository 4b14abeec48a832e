//! IOKit's system power messages, on a thread with a run loop of its own.

#![allow(unsafe_code)]

use std::ffi::c_void;
use std::time::Duration;
use std::{io, ptr};

use tokio::sync::{mpsc, oneshot};

use crate::{Delay, Power};

/// The system waits 30 s for an answer.
pub(crate) const GRACE: Duration = Duration::from_secs(20);

const CAN_SYSTEM_SLEEP: u32 = 0xe000_0270;
const SYSTEM_WILL_SLEEP: u32 = 0xe000_0280;
const SYSTEM_HAS_POWERED_ON: u32 = 0xe000_0300;

type Callback = extern "C" fn(listener: *mut c_void, service: u32, message: u32, id: *mut c_void);

#[link(name = "IOKit", kind = "framework")]
unsafe extern "C" {
    fn IORegisterForSystemPower(
        listener: *mut c_void,
        port: *mut *mut c_void,
        callback: Callback,
        notifier: *mut u32,
    ) -> u32;
    fn IONotificationPortGetRunLoopSource(port: *mut c_void) -> *mut c_void;
    fn IOAllowPowerChange(connection: u32, id: isize) -> i32;
}

#[link(name = "CoreFoundation", kind = "framework")]
unsafe extern "C" {
    static kCFRunLoopDefaultMode: *const c_void;
    fn CFRunLoopGetCurrent() -> *mut c_void;
    fn CFRunLoopAddSource(run_loop: *mut c_void, source: *mut c_void, mode: *const c_void);
    fn CFRunLoopRun();
}

struct Listener {
    events: mpsc::Sender<Power>,
    connection: u32,
}

pub(crate) async fn watch(events: mpsc::Sender<Power>) -> io::Result<()> {
    let (end, ended) = oneshot::channel();
    std::thread::Builder::new().name("sleep".into()).spawn(move || end.send(listen(events)))?;
    ended.await.map_err(io::Error::other)?
}

fn listen(events: mpsc::Sender<Power>) -> io::Result<()> {
    let listener = Box::into_raw(Box::new(Listener { events, connection: 0 }));
    let mut port = ptr::null_mut();
    let mut notifier = 0;
    // SAFETY: the listener is never freed, and only this thread's run loop calls back with it,
    // which starts after its last change. `port` is valid once the registration has succeeded.
    unsafe {
        let connection = IORegisterForSystemPower(listener.cast(), &mut port, hear, &mut notifier);
        if connection == 0 {
            return Err(io::Error::other("IOKit refused to tell of sleep"));
        }
        (*listener).connection = connection;
        let source = IONotificationPortGetRunLoopSource(port);
        CFRunLoopAddSource(CFRunLoopGetCurrent(), source, kCFRunLoopDefaultMode);
        CFRunLoopRun();
    }
    Ok(())
}

extern "C" fn hear(listener: *mut c_void, _service: u32, message: u32, id: *mut c_void) {
    // SAFETY: it is the pointer that `listen` registered.
    let listener = unsafe { &*listener.cast::<Listener>() };
    match message {
        SYSTEM_WILL_SLEEP => {
            let (delay, dropped) = Delay::new();
            let _ = listener.events.blocking_send(Power::AboutToSleep(delay));
            let _ = dropped.blocking_recv();
        }
        SYSTEM_HAS_POWERED_ON => drop(listener.events.blocking_send(Power::Awake)),
        _ => {}
    }
    if matches!(message, CAN_SYSTEM_SLEEP | SYSTEM_WILL_SLEEP) {
        // SAFETY: both numbers are the system's own, and each message is answered once.
        unsafe { IOAllowPowerChange(listener.connection, id as isize) };
    }
}

pub(crate) async fn is_lid_shut() -> Option<bool> {
    let mut ioreg = tokio::process::Command::new("/usr/sbin/ioreg");
    ioreg.args(["-r", "-k", "AppleClamshellState", "-d", "1"]).kill_on_drop(true);
    let listing = ioreg.output().await.ok()?.stdout;
    Some(String::from_utf8_lossy(&listing).contains("\"AppleClamshellState\" = Yes"))
}
