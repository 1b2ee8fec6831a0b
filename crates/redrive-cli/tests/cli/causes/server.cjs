// Answers with the fault that the request names, as Express does, on the listening socket that is its stdin.
const express = require("express");

const app = express();
const call = (left, action) => (left ? call(left - 1, action) : action());
app.post("/hook", express.text({ type: "*/*" }), (request, response, next) => {
  const [fault, order] = request.body.split(" ");
  const faults = {
    email: () => request.user.email,
    phone: () => request.user.phone,
    route: next,
  };
  call(order % 5, faults[fault]);
});
app.listen({ fd: 0 });
