//! The one line that installs a missing program.

/// The first that a machine has is taken for its own. Each with the words before the packages.
pub const PACKAGE_MANAGERS: [(&str, &str); 6] = [
    ("apt-get", "sudo apt-get install"),
    ("dnf", "sudo dnf install"),
    ("zypper", "sudo zypper install"),
    ("pacman", "sudo pacman -S"),
    ("apk", "sudo apk add"),
    ("brew", "brew install"),
];

/// `has` says whether the machine has a program.
pub fn install_line(programs: &[&str], has: impl Fn(&str) -> bool) -> String {
    let Some((manager, words)) = PACKAGE_MANAGERS.into_iter().find(|(manager, _)| has(manager))
    else {
        return format!("install {}", programs.join(" "));
    };
    if manager == "brew" && programs.contains(&"cc") {
        return "xcode-select --install".into();
    }
    let packages = programs.iter().map(|program| match (*program, manager) {
        ("cc", "apt-get") => "gcc libc6-dev",
        ("cc", "apk") => "gcc musl-dev",
        ("cc", _) => "gcc",
        ("curl", "apt-get") => "curl ca-certificates",
        _ => program,
    });
    format!("{words} {}", packages.collect::<Vec<_>>().join(" "))
}

/// Whether the first version in what a program has said is `least` or later. One that gives no
/// version, such as `tmux master`, is taken for new.
pub fn is_at_least(said: &str, least: &str) -> bool {
    let numbers = |text: &str| -> Vec<u32> {
        let digits = text.split(|c: char| !c.is_ascii_digit());
        digits.filter_map(|number| number.parse().ok()).take(2).collect()
    };
    numbers(said).is_empty() || numbers(said) >= numbers(least)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn versions_are_compared_as_programs_print_them() {
        let new = [
            ("tmux 3.2a", "3.2"),
            ("tmux next-3.10", "3.2"),
            ("v22.0.0", "22"),
            ("tmux master", "3.2"),
        ];
        let old = [
            ("tmux 3.1c", "3.2"),
            ("git version 2.9.5 (Apple Git-145)", "2.32"),
            ("v20.20.2", "22"),
        ];
        assert!(new.iter().all(|(said, least)| is_at_least(said, least)));
        assert!(!old.iter().any(|(said, least)| is_at_least(said, least)));
    }
}
