//! `token`.

use std::io::{self, Write};

use anyhow::anyhow;
use data_encoding::HEXLOWER;
use ring::rand::{SystemRandom, generate};

use crate::auth::{Role, SecretHash};
use crate::config::{check_domain_pattern, check_policy_pattern, check_token_name, token_table};

/// It lets a scanner for leaked secrets know one of these.
const PREFIX: &str = "lmd_";

#[derive(clap::Args)]
pub(super) struct NewToken {
    /// What the log calls it
    #[arg(value_parser = check_token_name)]
    name: String,
    /// What it may do
    #[arg(long, ignore_case = true)]
    role: Role,
    /// The policies that it is for, each a name or a prefix and *; join them with commas
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = check_policy_pattern, required_unless_present = "envoy_domains")]
    policies: Vec<String>,
    /// The domains of Envoy's rules that it is for, in the same form
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = check_domain_pattern)]
    envoy_domains: Vec<String>,
}

impl NewToken {
    /// The secret goes to standard error, so that adding the output to the tokens file never puts it there.
    pub(super) fn run(self) -> anyhow::Result<()> {
        let Self { name, role, policies, envoy_domains } = self;
        let random = generate::<[u8; 16]>(&SystemRandom::new());
        let random = random.map_err(|_| anyhow!("the system gave no random bytes"))?.expose();
        let secret = format!("{PREFIX}{}", HEXLOWER.encode(&random));
        let table = token_table(&name, SecretHash::of(&secret), role, [&policies, &envoy_domains]);
        // The file that it is added to may not end its last line.
        write!(io::stdout(), "\n{table}")?;
        Ok(writeln!(
            io::stderr(),
            "# The secret of the token {name}. It is shown only this once.\n{secret}"
        )?)
    }
}
