# An image for tote's pools: git, tmux, Node, the agents and tote. From the top of the repository:
#   docker build -f Containerfile -t tote .
# Add your project's compilers in an image that starts FROM this one.
ARG NODE_IMAGE=node:22-bookworm-slim
ARG RUST_IMAGE=rust:1.95-bookworm

# `--target agents` leaves tote out. That is enough if tote runs on Linux, or is given --binary.
FROM $NODE_IMAGE AS agents
RUN apt-get update \
    && apt-get install -y --no-install-recommends ca-certificates curl git git-lfs less openssh-client procps ripgrep tmux \
    && rm -rf /var/lib/apt/lists/*
ARG AGENTS="@anthropic-ai/claude-code @agentclientprotocol/claude-agent-acp \
    @openai/codex @agentclientprotocol/codex-acp \
    @earendil-works/pi-coding-agent pi-acp @google/gemini-cli opencode-ai"
# Two of them fetch their programs in an install script, which npm skips unless it is told.
RUN mkdir /opt/agents && cd /opt/agents \
    && echo '{"allowScripts": {"@anthropic-ai/claude-code": true, "opencode-ai": true}}' >package.json \
    && npm install --no-audit --no-fund $AGENTS && npm cache clean --force \
    && for program in claude claude-agent-acp codex codex-acp pi pi-acp gemini opencode; do \
        [ ! -e "node_modules/.bin/$program" ] || ln -s "$PWD/node_modules/.bin/$program" /usr/local/bin; \
    done
# A new home begins as a copy of this folder, and nobody is there to answer Claude Code's welcome.
RUN echo '{"hasCompletedOnboarding": true}' >/etc/skel/.claude.json
ENV LANG=C.UTF-8 SHELL=/bin/bash DISABLE_AUTOUPDATER=1
USER node
WORKDIR /home/node

FROM $RUST_IMAGE AS build
WORKDIR /source
COPY Cargo.toml Cargo.lock ./
COPY crates crates
RUN cargo install --locked --root /built --path crates/tote-cli

FROM agents
COPY --from=build /built/bin/tote /usr/local/bin/tote
