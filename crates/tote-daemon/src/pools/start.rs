//! Making a member, and putting tote into it.

use std::path::Path;
use std::process::Stdio;
use std::sync::Arc;

use tote_agents::quoted;
use tote_core::Name;
use tote_provision::{Installed, Instance, SET_GIT_IDENTITY, Supply, git_identity, text_input};
use tote_rpc::api::{Pool, PoolKind, Route};
use tote_rpc::{Code, Error, Result};

use super::{MEMBERS, Member, Pools, Record, Stage};
use crate::{failpoint, lock};

const MAX_MEMBERS: usize = 256;
/// A new home begins as the system's skeleton, where a template can mount settings.
const FURNISH: &str = "cp -RLn /etc/skel/. ~ 2>/dev/null; mkdir -p ~/.local/bin";
const LINK_THE_IMAGES_TOTE: &str =
    r#"test -e ~/.local/bin/tote || ln -s "$(command -v tote)" ~/.local/bin/tote"#;

impl Pools {
    /// The start runs to its end even if nobody waits for it any more.
    pub(super) fn find_or_start(
        self: &Arc<Self>,
        pool: &Pool,
        folder: &Path,
    ) -> Result<Arc<Member>> {
        let mut members = lock(&self.members);
        let is_its = |record: &Record| record.pool.name == pool.name && record.folder == folder;
        if let Some(member) = members.values().find(|member| is_its(&member.record)) {
            return Ok(member.clone());
        } else if members.len() >= MAX_MEMBERS {
            return Err(Code::Refused
                .error(format!("the pools already have {MAX_MEMBERS} containers and pods"))
                .hint("`tote machine ls` lists them"));
        }
        let about = folder.file_name().unwrap_or_default().to_string_lossy();
        let is_free = |name: &Name| {
            !members.contains_key(name)
                && self.named(name).is_none()
                && self.links.named(name.as_str()).is_err()
        };
        let wanted = format!("{:.20}-{about:.20}", pool.name);
        let numbered = (2..).map(|number| format!("{wanted}-{number}"));
        let mut names = [wanted.clone()].into_iter().chain(numbered).map(|name| Name::like(&name));
        let record = Record {
            name: names.find(is_free).expect("the numbers do not end"),
            pool: pool.clone(),
            instance: Instance::new(
                self.here.id.as_str(),
                &about,
                uuid::Uuid::new_v4().as_fields().0,
            ),
            folder: folder.into(),
            may_hold_work: false,
        };
        let member = Member::new(record, Stage::Gone);
        let mut stage = member.stage.clone().try_write_owned().expect("nobody else has it yet");
        members.insert(member.record.name.clone(), member.clone());

        let pools = self.clone();
        let starting = member.clone();
        tokio::spawn(async move {
            *stage = match pools.start(&starting).await {
                Ok(()) => Stage::Ready,
                Err(error) => {
                    let _ = pools.remove(&starting.record).await;
                    Stage::Failed(refusal(&starting.record.pool, error))
                }
            };
            drop(stage);
            pools.look_again.notify_one();
        });
        Ok(member)
    }

    async fn start(&self, member: &Member) -> Result<()> {
        let Record { name, pool, instance, .. } = &member.record;
        let report = |news: String| drop(member.news.send_replace(news));
        report(format!("starting a {} on {}", noun(pool), pool.name));
        self.save(member.record.clone()).await?;
        let engine = self.engine(pool).await;
        engine.start(instance, |why| report(format!("waiting for its pod ({why})"))).await?;
        failpoint::reach(&self.here.home, "member-started");

        report(format!("putting tote into its {}", noun(pool)));
        let shell = engine.shell(instance);
        let identity = text_input(git_identity(&*self.here.env().await).await)?;
        let furnish = format!("{FURNISH} && {{ {SET_GIT_IDENTITY}; true; }}");
        let (_, survey) = tokio::try_join!(shell.run(&furnish, identity), shell.survey())?;
        match self.supply(pool).install(&shell, &survey).await? {
            Installed::Now(_) => {}
            Installed::Nothing(why) if survey.tote.is_none() => return Err(no_program(name, &why)),
            Installed::Already | Installed::Nothing(_) => {
                shell.run(LINK_THE_IMAGES_TOTE, Stdio::null()).await?;
            }
        }
        if self.member(name.as_str()).is_none_or(|listed| !listed.is(&member.record)) {
            return Err(Code::Refused.error(format!("{name} was removed as it started")));
        }
        let link = engine.words_to_run(instance, "exec tote link");
        let line = format!("exec {}", link.iter().map(quoted).collect::<Vec<_>>().join(" "));
        self.links.add(&self.here.id, name.clone(), Route::Command(line)).await?;
        self.save(Record { may_hold_work: true, ..member.record.clone() }).await
    }

    fn supply(&self, pool: &Pool) -> Supply {
        Supply {
            build: self.here.build.clone(),
            program: self.here.program.clone(),
            prebuilt: pool.prebuilt.clone(),
        }
    }

    /// Gives a member, or all of a pool's, this build. No turn is cut.
    pub(crate) async fn upgrade(&self, name: &Name) -> Result<Vec<Name>> {
        let members: Vec<_> =
            self.members_of(name).into_iter().chain(self.member(name.as_str())).collect();
        for Member { record, stage, .. } in members.iter().map(Arc::as_ref) {
            let _in_use = stage.read().await;
            let shell = self.engine(&record.pool).await.shell(&record.instance);
            let pool = self.named(&record.pool.name).unwrap_or(record.pool.clone());
            let supply = self.supply(&pool);
            let survey = shell.survey().await?;
            supply.check_not_older(&record.name, &survey)?;
            if let Installed::Nothing(why) = supply.install(&shell, &survey).await? {
                return Err(no_program(&record.name, &why));
            }
            shell.run("tote daemon restart --unattended", Stdio::null()).await?;
        }
        Ok(members.iter().map(|member| member.record.name.clone()).collect())
    }

    pub(super) async fn save(&self, record: Record) -> Result<()> {
        self.here.store.write(move |db| MEMBERS.put(db, record.instance.name(), &record)).await
    }
}

fn no_program(member: &Name, why: &str) -> Error {
    Code::Refused.error(format!("{member} cannot run this tote: {why}")).hint(
        "give the pool --binary, with what `scripts/portable` makes; or build its image from \
         tote's Containerfile",
    )
}

fn noun(pool: &Pool) -> &'static str {
    match pool.kind {
        PoolKind::Container { .. } => "container",
        PoolKind::Kubernetes(_) => "pod",
    }
}

fn refusal(pool: &Pool, error: Error) -> Error {
    let name = &pool.name;
    let hint = format!("nothing was moved; `tote machine add {name} …` gives it other settings");
    Code::Refused
        .error(format!("{name} could not start a {}: {error}", noun(pool)))
        .hint(error.hint.unwrap_or(hint))
}
