"""An OpenAI-compatible server of our own on the loopback address, and made-up models to put behind it."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import networkx as nx

KEY = "made-up-key-for-tests"


def completion(content, ending="stop", **more):
    return 200, json.dumps({"choices": [{"message": {"content": content}, "finish_reason": ending, **more}]})


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.seen.append((self.path, self.headers["Authorization"], asked))
        self.server.headers = dict(self.headers)
        reply = self.server.script.pop(0) if self.server.script else self.server.otherwise(asked)
        if reply == "hang":
            self.server.done.wait()
        if reply in ("hang", "drop"):
            return
        self.send_response(reply[0])
        for name, value in reply[2:]:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(reply[1].encode())

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 32


@contextmanager
def serving(monkeypatch, otherwise):
    monkeypatch.setenv("SEARCHEVAL_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with Server(("127.0.0.1", 0), Handler) as own:
        own.script, own.seen, own.done, own.otherwise = [], [], threading.Event(), otherwise
        own.url = f"http://127.0.0.1:{own.server_port}/v1"
        threading.Thread(target=own.serve_forever, args=(0.01,), daemon=True).start()
        yield own
        own.done.set()
        own.shutdown()


LABEL = r"(?:Room|Node) \w+"
EDGE = re.compile(rf"^(?:A door joins |Edge: )?({LABEL})(?: is connected to | and | - )({LABEL})", re.M)


def walker(asked, defect=""):
    """Walks a shortest path from where the answer stops, using none of the book's code.

    `map` lists a wrong neighbour unless it is told them, and `control` once it has four earlier steps in view.
    """
    text = "\n".join(message["content"] for message in asked["messages"])
    question, _, begun = text.rpartition("Task\n")[2].partition("Answer:")
    graph, ends = nx.Graph(EDGE.findall(question)), re.findall(LABEL, question.strip().rpartition("\n")[2])
    if len(ends) != 2 or not set(ends) <= set(graph):
        return "The best path is Path 1."
    begun, blocks, reply = begun.partition("The answer has been")[0], begun.count("Reason:"), ""
    last = re.findall(rf"Current: ({LABEL})\nVisited: (.*)\n.*\nNext: ({LABEL})", begun)[-1:]
    path = [*re.findall(LABEL, last[0][1]), last[0][0], last[0][2]] if last else [ends[0]]
    if supplied := re.findall(rf"Current: ({LABEL})\nVisited: (.*)\s*\Z", begun):
        path = [*re.findall(LABEL, supplied[0][1]), supplied[0][0]]
    while path[-1] != ends[1]:
        frontier = [node for node in graph[path[-1]] if node not in path]
        move = nx.shortest_path(graph, path[-1], ends[1])[1]
        lost = {"map": "Neighbours of" not in question + begun, "control": blocks >= 4}.get(defect)
        if lost:
            frontier = [move := next((n for n in graph if n not in (*path, *frontier)), path[0])]
        state = f"Step {len(path)}\nCurrent: {path[-1]}\nVisited: {', '.join(path[:-1]) or 'None'}\n"
        reply += f"{'' if supplied else state}Frontier: {', '.join(frontier)}\nNext: {move}\nReason: so.\n\n"
        path, blocks, supplied = [*path, move], blocks + 1, None
        if lost:
            break
    return reply + f"Path: {', '.join(path)}\n"
