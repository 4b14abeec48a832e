//! logind's interface, played by python3-dbusmock on a bus of the machine's own.

use std::process::{Child, Stdio};

use crate::{Machine, quoted, until};

const PYTHON: &str = "/usr/bin/python3";

pub struct Logind<'a> {
    machine: &'a Machine,
    children: [Child; 2],
}

impl Logind<'_> {
    /// Before the machine's daemon has its first standby.
    pub fn on(machine: &Machine) -> Logind<'_> {
        let start = |program: &str, args: &[&str]| {
            let mut command = machine.command(program);
            command.args(args).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
        };
        let address = format!("--address={}", machine.env["DBUS_SYSTEM_BUS_ADDRESS"]);
        let bus = start("dbus-daemon", &["--session", "--nofork", &address]);
        until("the bus", || machine.path("~/.tmp/bus").exists());
        let mock = start(PYTHON, &["-m", "dbusmock", "--system", "--template", "logind"]);
        let logind = Logind { machine, children: [bus, mock] };
        until("logind", || logind.python("print(bus.name_has_owner(name))") == "True\n");
        logind
    }

    /// Each as `WHAT WHO MODE`.
    pub fn inhibitors(&self) -> Vec<String> {
        let listed = self.python("for i in manager().ListInhibitors(): print(i[0], i[1], i[3])");
        listed.lines().map(String::from).collect()
    }

    /// `true` announces a sleep, and `false` its end.
    pub fn prepare_for_sleep(&self, is_about_to: bool) {
        let value = if is_about_to { "True" } else { "False" };
        self.python(&format!(
            "manager().EmitSignal(name + '.Manager', 'PrepareForSleep', 'b', [{value}])"
        ));
    }

    pub fn set_lid_shut(&self, is_shut: bool) {
        let value = if is_shut { "True" } else { "False" };
        self.python(&format!(
            "try: manager().AddProperty(name + '.Manager', 'LidClosed', {value})\nexcept \
             dbus.DBusException: manager().Set(name + '.Manager', 'LidClosed', {value})"
        ));
    }

    fn python(&self, line: &str) -> String {
        let start = "import dbus\nbus, name = dbus.SystemBus(), 'org.freedesktop.login1'\nmanager \
                     = lambda: bus.get_object(name, '/org/freedesktop/login1')";
        self.machine.sh(&format!("{PYTHON} -c {}", quoted(format!("{start}\n{line}"))))
    }
}

impl Drop for Logind<'_> {
    fn drop(&mut self) {
        for child in &mut self.children {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
