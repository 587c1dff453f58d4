//! A relay that makes a real server behave as some hosted service is said to.

use std::io::Write;
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;

use redis::{Parser, Value};

/// The arguments of a command, with its name first.
pub(crate) type Command = Vec<Vec<u8>>;

/// Serves on a port of its own, and gives the URL. For each command, `behave` gives the reply or an error. It is also
/// given a way to ask the server on `port`.
pub(crate) fn imitate(
    port: u16,
    behave: impl Fn(Command, &mut dyn FnMut(Command) -> Value) -> Result<Value, &'static str>
    + Send
    + Sync
    + 'static,
) -> String {
    let (listener, behave) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::new(behave));
    let url = format!("redis://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut near in listener.incoming().flatten() {
            let (mut far, behave) =
                (TcpStream::connect(("127.0.0.1", port)).unwrap(), behave.clone());
            near.set_nodelay(true).unwrap();
            std::thread::spawn(move || {
                let (mut commands, mut replies) = (Parser::new(), Parser::new());
                let mut ask = |command: Command| {
                    _ = far.write_all(&redis::Cmd::new().arg(command).get_packed_command());
                    replies.parse_value(&far).unwrap_or(Value::Nil)
                };
                while let Ok(command) = commands.parse_value(&near) {
                    let reply = behave(redis::from_redis_value(command).unwrap(), &mut ask);
                    _ = near
                        .write_all(&reply.map_or_else(|it| format!("-{it}\r\n").into(), encode));
                }
            });
        }
    });
    url
}

/// The keys of a command that runs a script.
pub(crate) fn script_keys(command: &Command) -> Option<&[Vec<u8>]> {
    let count = command.get(2).filter(|_| command[0].starts_with(b"EVAL"))?;
    Some(&command[3..][..str::from_utf8(count).unwrap().parse().unwrap()])
}

fn encode(value: Value) -> Vec<u8> {
    let line = |text: String| (text + "\r\n").into_bytes();
    match value {
        Value::Nil => line("$-1".into()),
        Value::Okay => line("+OK".into()),
        Value::Int(number) => line(format!(":{number}")),
        Value::SimpleString(text) => line(format!("+{text}")),
        Value::ServerError(error) => {
            line(format!("-{} {}", error.code(), error.details().unwrap_or_default()))
        }
        Value::BulkString(bytes) => {
            [line(format!("${}", bytes.len())), bytes, line(String::new())].concat()
        }
        Value::Array(items) => line(format!("*{}", items.len()))
            .into_iter()
            .chain(items.into_iter().flat_map(encode))
            .collect(),
        other => panic!("{other:?} is not RESP2"),
    }
}
