// Fails with the fault that is named, at the given depth of calls, with the given value.
import assert from "node:assert";
import fs from "node:fs";
import net from "node:net";
import process from "node:process";
import vm from "node:vm";

const [fault, depth, value, port] = process.argv.slice(2);
const { console, fetch } = globalThis;
const fail = (error) => {
  throw error;
};
const wrap = (action) => {
  try {
    action();
  } catch (cause) {
    throw new Error("cannot charge", { cause });
  }
};
const recurse = () => recurse() + 1;
const refusal = (code) => Object.assign(new Error("the request failed"), { code, order: value });

const faults = {
  enoent: () => fs.readFileSync(`/missing/${value}`),
  eexist: () => fs.mkdirSync("."),
  email: () => ({}).user.email,
  phone: () => ({}).user.phone,
  "method-a": () => fs.getUserById(),
  "method-b": () => fs.getCartById(),
  "fetch-refused": () => fetch(`http://127.0.0.1:${port}/${value}`),
  "fetch-closed": () => {
    const server = net.createServer((socket) => socket.once("data", () => socket.end()));
    server.listen(0, "127.0.0.1", () => fetch(`http://127.0.0.1:${server.address().port}`));
  },
  "cause-a": () => wrap(() => wrap(() => fs.readFileSync(`/missing/${value}`))),
  "cause-b": () => wrap(() => fail(new RangeError("the total is negative"))),
  "cause-text": () => fail(new Error("cannot charge", { cause: "no funds" })),
  "code-a": () => fail(refusal("card_declined")),
  "code-b": () => fail(refusal("rate_limited")),
  "lines-a": () => fail(new Error("the order is not valid\nemail is required\nSee the manual")),
  "lines-b": () => fail(new Error("the order is not valid\ntotal is negative\nSee the manual")),
  "any-a": () => Promise.any([Promise.reject(new Error("the bank is down"))]),
  "any-b": () => Promise.any([Promise.reject(new TypeError("no route")), Promise.reject(new Error("no key"))]),
  rejection: () => Promise.reject(new Error("the mailbox is full")),
  "reject-a": () => Promise.reject("no stock"),
  "reject-b": () => Promise.reject("no courier"),
  string: () => fail("the ledger is closed"),
  object: () => fail({ status: 402, message: "payment required" }),
  event: () => net.connect(Number(port), "127.0.0.1"),
  assert: () => assert.strictEqual(Number(depth), -1),
  syntax: () => vm.runInThisContext("total = (1,;", "cart.js"),
  module: () => import("left-pad-x"),
  stack: recurse,
  memory: () => {
    for (const kept = []; ; ) kept.push(new Array(1000 + Number(depth)).fill(value));
  },
  logged: () => {
    console.error("job failed:", new Error("the bank is closed"));
    process.exit(1);
  },
};

const call = (left) => (left ? call(left - 1) : faults[fault]());
if (Number(depth)) {
  Error.stackTraceLimit = 500;
  process.emitWarning("the old API is going away", "DeprecationWarning");
  console.error(new Error("the cache is cold"));
  process.nextTick(call, Number(depth));
} else {
  call(0);
}
