//! Real servers and proxies that answer with an error. A request's body is a fault's name and a number.

use std::net::{TcpListener, TcpStream};
use std::os::fd::OwnedFd;
use std::process::Command;

use super::*;

redrive_testbed::on_every_store!(pages_are_told_apart_by_title_or_text);

/// Sends each fault twice to this URL.
fn fail(on: &TestStore, url: &str, faults: &[&str]) {
    let messages = faults.iter().flat_map(|fault| {
        [7, 4321].map(|order| {
            let words = format!("{fault} {order}");
            let payload = base64::Engine::encode(&base64::prelude::BASE64_STANDARD, &words);
            format!("{}\n", json!({"type": "job", "key": words, "payload_base64": payload}))
        })
    });
    on.write("messages.jsonl", String::from_iter(messages));
    on.ok("send --file messages.jsonl");
    on.ok(&format!("work --http {url} --attempts 1 --concurrency 1 --timeout 5m --until-empty"));
}

#[track_caller]
fn check(on: &TestStore, origin: &str, table: &str) {
    fail(on, &format!("{origin}/hook"), &Vec::from_iter(rows(table).map(|(fault, _)| fault)));
    assert_causes(on, table);
}

/// A proxy picks its answer by the path, which is the fault's name.
#[track_caller]
fn check_paths(on: &TestStore, origin: &str, table: &str) {
    rows(table).for_each(|(fault, _)| fail(on, &format!("{origin}/{fault}"), &[fault]));
    assert_causes(on, table);
}

/// Gives the server a listening socket as its stdin, so that no other test can take the port meanwhile.
fn serve(mut command: Command) -> (Running, String) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (Running::start(command.stdin(OwnedFd::from(listener))), format!("http://{address}"))
}

/// For a server that picks its port, and prints its URL.
fn announced(command: &mut Command) -> (Running, String) {
    let server = Running::start(command);
    let line = server.wait_for("http://127.0.0.1:", 1).remove(0);
    (server, line.split(['(', ')']).find(|part| part.starts_with("http")).unwrap().into())
}

fn command(on: &TestStore, line: &str) -> Command {
    let words = shlex::split(line).unwrap();
    let mut command = Command::new(&words[0]);
    let path = format!("{}:/usr/sbin", std::env::var("PATH").unwrap());
    command.args(&words[1..]).env("PATH", path).current_dir(on.folder());
    command
}

fn python(on: &TestStore) -> (Running, String) {
    serve(command(on, &format!("python3 '{PROGRAMS}/server.py'")))
}

fn pages_are_told_apart_by_title_or_text(on: &TestStore) {
    let table = "
        stock-a Error response: Error code: 500 Message: The ledger is closed. …; see the endpoint's log
        stock-b Error response: Error code: 500 Message: The bank is down. …; see the endpoint's log
        title-a Down for maintenance: Sorry; see the endpoint's log
        title-b Database error: Sorry; see the endpoint's log
        text    Shop: No order * & no cart; see the endpoint's log";
    let (_server, origin) = python(on);
    check(on, &origin, table);
}

#[test]
fn any_answer_is_readable() {
    let table = r#"
        debug     KeyError: 'email'
        gzip      Shop: Order * is closed; see the endpoint's log
        deflate   no stock
        bomb      full full full …
        latin     účet je zrušen
        utf-16    kein Zugriff möglich
        binary    Internal Server Error, with a body that is not text (image/png); see the endpoint's log
        empty     Not Found; check the handler's URL
        lines-a   out of stock we are sorry
        lines-b   out of range we are sorry
        xml       NoSuchKey *; see the endpoint's log
        problem-a { "title": "No credit", "instance": * }
        problem-b { "title": "No address", "instance": * }
        list-a    { "errors": { "email": [ "is blank" ] } }
        list-b    { "errors": { "email": [ "is taken" ] } }
        field-a   { "detail": [ { "loc": [ "body", "email" ], "input": * } ] }
        field-b   { "detail": [ { "loc": [ "body", "phone" ], "input": * } ] }
        sign-in   Found: it redirects to another path, perhaps a sign-in page; …use the final URL
        not-http  …invalid HTTP version…; check the scheme and port of the handler's URL…
        hang-up   …connection closed before message completed; …see the endpoint's log"#;
    let on = TestStore::sqlite();
    let (_server, origin) = python(&on);
    check(&on, &origin, table);
}

#[test]
fn nginx() {
    let (on, (_socket, closed)) = (TestStore::sqlite(), closed_port());
    // As one process, it cannot inherit a socket. This one keeps the port for it.
    let reserved = TcpSocket::new_v4().unwrap();
    reserved.set_reuseaddr(true).and_then(|()| reserved.bind(([127, 0, 0, 1], 0).into())).unwrap();
    let address = reserved.local_addr().unwrap();
    let folders =
        ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map(|kind| format!("{kind}_temp_path tmp;"));
    let config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
        http {{ access_log off; {} server {{
            listen {address};
            location /down {{ proxy_pass http://127.0.0.1:{closed}; }}
            location /large {{ client_max_body_size 1; }}
            location /denied {{ deny all; }}
            location /slash/ {{ proxy_pass http://127.0.0.1:{closed}; }}
            location /secure {{ return 308 https://shop.example.com/sesame; }}
            location /missing {{ return 404; }}
        }} }}",
        folders.concat()
    );
    on.write("nginx.conf", config);
    let _server = Running::start(&mut command(&on, "nginx -p . -c nginx.conf -e stderr"));
    until(|| TcpStream::connect(address).is_ok());
    let origin = format!("http://{address}");
    let table = "
        down    502 Bad Gateway: nginx/*; check that the service behind the URL is up
        large   413 Request Entity Too Large: nginx/*; raise the limit on a request's size…
        denied  403 Forbidden: nginx/*; check the credentials in the handler's headers
        slash   Moved Permanently: it redirects to its path with a slash at the end; …
        secure  Permanent Redirect: it redirects to https://shop.example.com; redirects are not followed…
        missing 404 Not Found: nginx/*; check the handler's URL";
    check_paths(&on, &origin, table);
}

#[test]
fn haproxy() {
    let (on, silent) = (TestStore::sqlite(), TcpListener::bind("127.0.0.1:0").unwrap());
    let config = format!(
        "global\n maxconn 20\ndefaults\n mode http\n timeout client 5m\n timeout connect 5m\n timeout server 50ms
        frontend shop\n bind fd@0
            http-request deny if {{ path /denied }}
            http-request deny deny_status 429 if {{ path /limited }}
            use_backend slow if {{ path /slow }}
        backend slow\n server one {}\n",
        silent.local_addr().unwrap()
    );
    on.write("haproxy.cfg", config);
    let (_server, origin) = serve(command(&on, "haproxy -db -f haproxy.cfg"));
    let table = "
        down    503 Service Unavailable No server is available to handle this request; check that the service…
        slow    504 Gateway Time-out The server didn't respond in time; see why the endpoint is slow…
        denied  403 Forbidden Request forbidden by administrative rules; check the credentials…
        limited 429 Too Many Requests …; lower the queue's rate";
    check_paths(&on, &origin, table);
}

#[test]
fn express() {
    let on = TestStore::sqlite();
    let line = format!("env -u NODE_ENV NODE_PATH=/usr/share/nodejs node '{PROGRAMS}/server.cjs'");
    let (_server, origin) = serve(command(&on, &line));
    let table = "
        email TypeError: Cannot read properties of undefined (reading 'email')
        phone TypeError: Cannot read properties of undefined (reading 'phone')
        route Error: Cannot POST /hook; check the handler's URL";
    check(&on, &origin, table);
}

#[test]
fn php() {
    let on = TestStore::sqlite();
    let (_server, origin) =
        announced(&mut command(&on, &format!("php -n -S 127.0.0.1:0 '{PROGRAMS}/server.php'")));
    let table = "
        plain    DomainException: order * is <closed>
        previous RuntimeException: cannot charge; caused by LogicException: no card
        memory   Fatal error: Allowed memory size of * bytes exhausted";
    check(&on, &origin, table);
}

#[test]
fn java() {
    let (on, (_socket, closed)) = (TestStore::sqlite(), closed_port());
    let built =
        run(&mut command(&on, &format!("javac -d . '{PROGRAMS}/Server.java' '{PROGRAMS}/Faults.java'")));
    assert_eq!(built.code, Some(0), "{}", built.stderr);
    let (_server, origin) = announced(&mut command(&on, &format!("java -cp . Server {closed}")));
    fail(&on, &format!("{origin}/elsewhere"), &["route"]);
    fail(&on, &format!("{origin}/hook"), &["cause-a", "cause-b"]);
    let table = "
        route   404 Not Found No context found for request; check the handler's URL
        cause-a java.lang.IllegalStateException: cannot charge; caused by java.net.ConnectException: …
        cause-b java.lang.IllegalStateException: cannot charge; caused by java.lang.ArithmeticException: …";
    assert_causes(&on, table);
}
