//! From the original's `REDIS_*` variables to the URL of a store.

use anyhow::{Context, bail};
use limiter_core::text::Quoted;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::variables::Variables;

/// `place` is the value of `REDIS_URL`. No message repeats it, since it may hold a password.
pub(super) fn url(place: &str, variables: &mut Variables) -> anyhow::Result<String> {
    let (scheme, place) = place.split_once("://").unwrap_or(("", place));
    let scheme =
        if variables.is_on("REDIS_TLS")? || scheme == "rediss" { "rediss" } else { "redis" };
    let login = user_and_password(variables, "REDIS_AUTH");
    let login = login.map(|[user, password]| format!("{user}:{password}@")).unwrap_or_default();
    // The place itself shows whether it is a socket's path.
    variables.take("REDIS_SOCKET_TYPE");
    Ok(match &*variables.take_or("REDIS_TYPE", "single").to_ascii_lowercase() {
        "single" if place.starts_with('/') => format!("redis+unix://{login}{place}"),
        "single" => format!("{scheme}://{login}{place}"),
        "cluster" => format!("{scheme}+cluster://{login}{place}"),
        "sentinel" => {
            let (primary, hosts) = place
                .split_once(',')
                .context("with sentinels, REDIS_URL must be MASTER,HOST:PORT,...")?;
            let options =
                user_and_password(variables, "REDIS_SENTINEL_AUTH").map(|[user, password]| {
                    format!("?sentinel_username={user}&sentinel_password={password}")
                });
            format!(
                "{scheme}+sentinel://{login}{hosts}/{}{}",
                encoded(primary),
                options.unwrap_or_default()
            )
        }
        other => bail!("REDIS_TYPE must be single, sentinel or cluster, got {}", Quoted(other)),
    })
}

/// The original takes `PASSWORD` or `USER:PASSWORD`.
fn user_and_password(variables: &mut Variables, name: &str) -> Option<[String; 2]> {
    let auth = variables.take(name)?;
    Some(<[_; 2]>::from(auth.split_once(':').unwrap_or(("", &auth))).map(encoded))
}

fn encoded(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}

#[cfg(test)]
mod tests {
    use limiter_store::StoreUrl;

    use super::*;

    #[test]
    fn each_kind_of_redis_gets_its_url() {
        for (place, settings, expected) in [
            ("cache:6379", "REDIS_AUTH=p@s/s", "redis://:p%40s%2Fs@cache:6379"),
            ("cache:6379", "REDIS_AUTH=ann:a:b REDIS_TLS=true", "rediss://ann:a%3Ab@cache:6379"),
            ("rediss://cache/2", "", "rediss://cache/2"),
            ("/run/redis.sock", "REDIS_AUTH=pass", "redis+unix://:pass@/run/redis.sock"),
            ("a:1,b:2", "REDIS_TYPE=CLUSTER", "redis+cluster://a:1,b:2"),
            (
                "main,a:1,b:2",
                "REDIS_TYPE=sentinel REDIS_SENTINEL_AUTH=s&t",
                "redis+sentinel://a:1,b:2/main?sentinel_username=&sentinel_password=s%26t",
            ),
        ] {
            let settings = settings.split(' ').filter_map(|it| it.split_once('='));
            let made = url(
                place,
                &mut Variables::new(settings.map(|(name, it)| (name.into(), it.into()))),
            )
            .unwrap();
            assert_eq!(made, expected);
            StoreUrl::parse(&made).unwrap();
        }
    }
}
