// An Express service that limits each x-user. A real one takes the user from its authentication.
import express from "express";
import { rateLimit } from "limiterd/express";

const app = express();
app.use(rateLimit({ key: (request) => request.headers["x-user"] }));

app.get("/", (_request, response) => response.send("hello\n"));
app.listen(Number(process.env.PORT ?? 8080), "127.0.0.1");
