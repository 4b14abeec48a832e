//! The set-up command that a folder declares or implies.

use tote_folder::needs::setup_command;

fn found_in(files: &[(&str, &str)]) -> tote_folder::Result<Option<String>> {
    let folder = tempfile::tempdir().unwrap();
    for (path, content) in files {
        let path = folder.path().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        std::fs::write(path, content).unwrap();
    }
    Ok(setup_command(folder.path())?.map(|found| found.command))
}

#[test]
fn each_tools_file_is_read_as_people_save_it_and_comes_before_the_lockfiles() {
    for (path, content, command) in [
        (
            ".cursor/environment.json",
            "\u{feff}{\r\n// why\r\n\"install\": \"make deps\",\r\n}",
            "make deps",
        ),
        (".cursor/worktrees.json", r#"{"setup-worktree": ["a", "b; c"]}"#, "a && (b; c\n)"),
        (
            ".cursor/worktrees.json",
            r#"{"setup-worktree": [], "setup-worktree-unix": "it is.sh"}"#,
            "bash '.cursor/it is.sh'",
        ),
        (
            ".codex/environments/environment.toml",
            "\u{feff}[setup]\r\nscript = \"\"\"\r\na\r\nb\r\n\"\"\"\r\n",
            "a\nb",
        ),
        (
            ".conductor/settings.toml",
            "[scripts]\nsetup = 'bin/setup'\nrun = 'bin/dev'",
            "bin/setup",
        ),
        (
            ".devcontainer/devcontainer.json",
            concat!(
                r#"{"postCreateCommand": {"x": "c"}, "onCreateCommand": ["a", "b b"], "#,
                r#""postStartCommand": "no"}"#,
            ),
            "a 'b b' && c",
        ),
    ] {
        assert_eq!(
            found_in(&[(path, content), ("uv.lock", "")]).unwrap().as_deref(),
            Some(command)
        );
    }
}

#[test]
fn a_file_that_cannot_be_read_is_named() {
    let error = found_in(&[(".devcontainer.json", "{")]).unwrap_err().to_string();
    assert!(error.contains(".devcontainer.json cannot be read"), "{error}");
}

#[test]
fn lockfiles_count_in_subfolders_too_but_not_in_fixtures() {
    let files = [
        "Cargo.lock",
        "my web/pnpm-lock.yaml",
        "my web/package-lock.json",
        "tests/fixtures/go.sum",
    ];
    assert_eq!(
        found_in(&files.map(|path| (path, ""))).unwrap().unwrap(),
        "cargo fetch && (cd './my web' && pnpm install --frozen-lockfile)"
    );
    assert_eq!(
        found_in(&[("mise.toml", ""), ("uv.lock", ""), (".devcontainer.json", "{}")])
            .unwrap()
            .unwrap(),
        "mise trust && mise install && mise exec -- uv sync --frozen"
    );
    assert_eq!(found_in(&[("README", "")]).unwrap(), None);
}
