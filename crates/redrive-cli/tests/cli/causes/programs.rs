//! Real programs that fail. Each takes a fault's name, a depth of calls, a value and a closed port.

use std::process::Command;

use super::*;

redrive_testbed::on_every_store!(errors_of_node_that_end_alike_are_told_apart);

/// Each fault occurs plainly; in colour, after log lines; and after a long log, with a long trace.
const SCRIPT: &str = r#"
set -- $REDRIVE_KEY
unset RUST_BACKTRACE FORCE_COLOR NO_COLOR
ulimit -c 0
case $2 in
3)
    printf 'starting\n\033[31m2027-01-04 10:00:00 ERROR\033[0m could not warm up\npicked the slow route\n' >&2
    export RUST_BACKTRACE=1 FORCE_COLOR=1 ;;
301)
    seq -f 'read row %g of the file' 2000 >&2
    export RUST_BACKTRACE=full ;;
esac
"#;

#[track_caller]
fn check(on: &TestStore, program: &str, table: &str) {
    let (_socket, port) = closed_port();
    on.write("fail.sh", format!("{SCRIPT}exec {program} \"$@\" {port}\n"));
    let messages = rows(table).flat_map(|(fault, _)| {
        ["0 alice", "3 bob", "301 zofie"]
            .map(|way| format!("{}\n", json!({"type": "job", "key": format!("{fault} {way}"), "payload": 1})))
    });
    on.write("messages.jsonl", String::from_iter(messages));
    on.ok("send --file messages.jsonl");
    on.ok("work --exec 'sh fail.sh' --attempts 1 --concurrency 2 --timeout 5m --until-empty");
    assert_eq!(on.counts()[3], 3 * rows(table).count() as u64);
    assert_causes(on, table);
}

fn compiled(compiler: &str, arguments: &[&str], source: &str) -> TestStore {
    let on = TestStore::sqlite();
    let output = run(Command::new(compiler)
        .args(arguments)
        .arg(format!("{PROGRAMS}/{source}"))
        .current_dir(on.folder()));
    assert_eq!(output.code, Some(0), "{}", output.stderr);
    on
}

#[test]
fn python() {
    let table = "
        email     KeyError: 'email'
        phone     KeyError: 'phone'
        file      FileNotFoundError: [Errno 2] No such file or directory: *
        class     S3NoSuchKeyError
        from-key  RuntimeError: cannot charge; caused by KeyError: 'email'
        from-json RuntimeError: cannot charge; caused by json.decoder.JSONDecodeError: Expecting value…
        handling  ValueError: invalid literal for int()…; caused by KeyError: 'email'
        refused   urllib.error.URLError: …; caused by ConnectionRefusedError: …
        lines-a   ValueError: the order is not valid email is required See the manual
        lines-b   ValueError: the order is not valid total is negative See the manual
        group-a   ExceptionGroup: unhandled errors in a TaskGroup; caused by KeyError: 'email'
        group-b   ExceptionGroup: unhandled errors in a TaskGroup; caused by OSError: disk; TimeoutError: bank
        assert-a  AssertionError at faults.py:…
        assert-b  AssertionError at faults.py:…
        stack     RecursionError: maximum recursion depth exceeded
        memory    MemoryError
        syntax    SyntaxError: * was never closed at cart.py:1
        import-a  ImportError: cannot import name 'parse' …
        import-b  ImportError: cannot import name 'stringify' …
        logged    ConnectionError: the bank is down
        exit      the ledger is closed
        crash     Fatal Python error: Segmentation fault";
    check(&TestStore::sqlite(), &format!("env no_proxy=127.0.0.1 python3 '{PROGRAMS}/faults.py'"), table);
}

fn errors_of_node_that_end_alike_are_told_apart(on: &TestStore) {
    let table = "
        enoent        Error: ENOENT: no such file or directory, open *
        eexist        Error: EEXIST: file already exists, mkdir *
        fetch-refused TypeError: fetch failed; caused by Error: connect ECONNREFUSED *
        fetch-closed  TypeError: fetch failed; caused by SocketError: other side closed…";
    check(on, &format!("node '{PROGRAMS}/faults.mjs'"), table);
}

#[test]
fn node() {
    let table = "
        email      TypeError: Cannot read properties of undefined (reading 'email')
        phone      TypeError: Cannot read properties of undefined (reading 'phone')
        method-a   TypeError: fs.getUserById is not a function
        method-b   TypeError: fs.getCartById is not a function
        cause-a    Error: cannot charge; caused by Error: ENOENT: no such file or directory, open *
        cause-b    Error: cannot charge; caused by RangeError: the total is negative
        cause-text Error: cannot charge; caused by 'no funds'
        code-a     Error: the request failed (code: 'card_declined')
        code-b     Error: the request failed (code: 'rate_limited')
        lines-a    Error: the order is not valid email is required See the manual
        lines-b    Error: the order is not valid total is negative See the manual
        any-a      AggregateError: All promises were rejected; caused by Error: the bank is down
        any-b      AggregateError: All promises were rejected; caused by Error: no key; TypeError: no route
        rejection  Error: the mailbox is full
        reject-a   UnhandledPromiseRejection: no stock
        reject-b   UnhandledPromiseRejection: no courier
        string     the ledger is closed
        object     { status: 402, message: 'payment required' }
        event      Error: connect ECONNREFUSED *
        assert     AssertionError [ERR_ASSERTION]: Expected values to be strictly equal…
        syntax     SyntaxError: Unexpected token * at cart.js:1
        module     Error [ERR_MODULE_NOT_FOUND]: Cannot find package 'left-pad-x' …
        stack      RangeError: Maximum call stack size exceeded
        memory     FATAL ERROR: JavaScript heap out of memory
        logged     Error: the bank is closed";
    check(&TestStore::sqlite(), &format!("node --max-old-space-size=16 '{PROGRAMS}/faults.mjs'"), table);
}

const PHP: &str = r#"
    plain      DomainException: order * has no lines
    null-a     Error: Call to a member function total() on null
    null-b     Error: Call to a member function email() on null
    previous-a RuntimeException: cannot charge; caused by JsonException: Syntax error
    previous-b RuntimeException: cannot charge; caused by DivisionByZeroError: Division by zero
    lines-a    LogicException: the order is not valid email is required See the manual
    lines-b    LogicException: the order is not valid total is negative See the manual
    type       TypeError: charge(): Argument #* ($cents) must be of type int, string given
    class      Error: Class "App\Mailer" not found
    require    Error: Failed opening required '/missing/autoload.php' …
    syntax     …Parse error: syntax error, unexpected token * in …
    memory     …Fatal error: Allowed memory size of * bytes exhausted
    redeclare  …Fatal error: Cannot redeclare …charge() …
    trigger    …Fatal error: the ledger is closed in …
    logged     UnexpectedValueException: the bank is down"#;

#[test]
fn php_that_logs_errors() {
    let php = format!("php -n -d log_errors=1 -d display_errors=0 '{PROGRAMS}/faults.php'");
    check(&TestStore::sqlite(), &php, PHP);
}

/// With no `php.ini`, as in the official image, a fatal error goes to stdout while the log is on stderr.
#[test]
fn php_that_displays_errors() {
    check(&TestStore::sqlite(), &format!("php -n '{PROGRAMS}/faults.php'"), PHP);
}

#[test]
fn java() {
    let table = r#"
        number     java.lang.NumberFormatException: For input string: *
        null-a     java.lang.NullPointerException: Cannot invoke "String.length()" because * is null
        null-b     java.lang.NullPointerException: Cannot invoke "String.trim()" because * is null
        file       java.io.FileNotFoundException: * (No such file or directory)
        bare-a     java.lang.UnsupportedOperationException at Faults.java:…
        bare-b     java.lang.UnsupportedOperationException at Faults.java:…
        cause-a    java.lang.IllegalStateException: cannot charge; caused by java.net.ConnectException: …
        cause-b    java.lang.IllegalStateException: cannot charge; caused by java.lang.ArithmeticException: …
        future     java.util.concurrent.CompletionException: java.lang.StringIndexOutOfBoundsException: …
        suppressed java.io.IOException: the disk is full
        lines-a    java.lang.Exception: the order is not valid email is required See the manual
        lines-b    java.lang.Exception: the order is not valid total is negative See the manual
        stack      java.lang.StackOverflowError
        memory     java.lang.OutOfMemoryError: Java heap space
        logged     java.io.IOException: the bank is down"#;
    check(&compiled("javac", &["-d", "."], "Faults.java"), "java -Xmx32m -Xint -cp . Faults", table);
}

#[test]
fn go() {
    let table = "
        index    panic: runtime error: index out of range [*] with length *
        nil-a    panic: runtime error: invalid memory address or nil pointer dereference at faults.go:…
        nil-b    panic: runtime error: invalid memory address or nil pointer dereference at faults.go:…
        map      panic: assignment to entry in nil map
        error-a  panic: cannot charge: open *: no such file or directory
        error-b  panic: cannot charge: strconv.Atoi: parsing *: invalid syntax
        again-a  panic: cannot roll back; caused by panic: the bank is down
        again-b  panic: cannot roll back; caused by panic: the disk is full
        lines-a  panic: the order is not valid email is required See the manual
        lines-b  panic: the order is not valid total is negative See the manual
        routine  panic: the mailbox is full
        deadlock fatal error: all goroutines are asleep - deadlock!
        stack    fatal error: stack overflow
        memory   fatal error: …out of memory
        fatal-a  * the ledger is closed
        fatal-b  * cannot refund: open *: no such file or directory";
    check(&compiled("go", &["build", "-o", "faults"], "faults.go"), "./faults", table);
}

#[test]
fn ruby() {
    let table = r#"
        nil-a   NoMethodError: undefined method …total' for nil…
        nil-b   NoMethodError: undefined method …email' for nil…
        method  NoMethodError: undefined method …nam' for …Order
        key-a   KeyError: key not found: "email"
        key-b   KeyError: key not found: "phone"
        file    Errno::ENOENT: No such file or directory @ rb_sysopen - *
        cause-a RuntimeError: cannot charge; caused by Errno::ECONNREFUSED: Connection refused …
        cause-b RuntimeError: cannot charge; caused by ZeroDivisionError: divided by *
        json    JSON::ParserError: …
        lines-a ArgumentError: the order is not valid email is required See the manual
        lines-b ArgumentError: the order is not valid total is negative See the manual
        thread  IOError: the mailbox is full
        require LoadError: cannot load such file -- left_pad
        syntax  SyntaxError: cart.rb:…
        stack   SystemStackError: stack level too deep
        memory  NoMemoryError: failed to allocate memory
        abort   the ledger is closed"#;
    check(&TestStore::sqlite(), &format!("ruby '{PROGRAMS}/faults.rb'"), table);
}

#[test]
fn rust() {
    let table = r#"
        none-a   panic: called `Option::unwrap()` on a * value at faults.rs:…
        none-b   panic: called `Option::unwrap()` on a * value at faults.rs:…
        expect   panic: the order has a total
        file     panic: called `Result::unwrap()` on an * value: Os { code: 2, kind: NotFound, …
        number   panic: called `Result::unwrap()` on an * value: ParseIntError { kind: InvalidDigit }
        index    panic: index out of bounds: the len is * but the index is *
        assert   panic: assertion * failed: the order is not paid
        lines-a  panic: the order is not valid email is required See the manual
        lines-b  panic: the order is not valid total is negative See the manual
        thread-a panic: …; caused by panic: the bank is down
        thread-b panic: …; caused by panic: the disk is full
        return-a Error: Os { code: 2, kind: NotFound, …
        return-b Error: "the ledger is closed"
        stack    fatal runtime error: stack overflow…
        memory   memory allocation of * bytes failed"#;
    check(&compiled("rustc", &["--edition", "2024"], "faults.rs"), "./faults", table);
}
