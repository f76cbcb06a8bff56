"""The HTTP server of the review page. It listens on the loopback interface and authenticates requests by a token."""

import io
import secrets
import socket
import sys
import threading
import webbrowser
from contextlib import suppress

from flask import Flask, Response, abort, render_template, request, send_file
from werkzeug.serving import WSGIRequestHandler, make_server

from calipers.annotations.questions import CAUSE, CAUSES
from calipers.annotations.store import STORE_ERROR
from calipers.core.task import get_task
from calipers.errors import InputError
from calipers.review.cards import build_cards
from calipers.review.edits import get_annotation_fields, replace_surrogates
from calipers.review.images import find_images
from calipers.review.state import ReviewState

HOST = "127.0.0.1"
_SECURITY_HEADERS = {
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}
_CONTENT_SECURITY_POLICY = (
    "default-src 'none'; script-src 'nonce-{0}'; style-src 'nonce-{0}'; img-src 'self' data:; connect-src 'self'; "
    "frame-ancestors 'none'; base-uri 'none'; form-action 'none'"
)


def create_app(state: ReviewState, token: str) -> Flask:
    """Return the application that serves `state` to same-origin requests with `token` in their query string."""
    app = Flask(__name__, static_folder=None, template_folder="page")
    # The port is not checked, so that the page also works through an SSH tunnel.
    app.config.update(TRUSTED_HOSTS=[HOST, "localhost"], MAX_CONTENT_LENGTH=2**20)
    nonce, rows, table = secrets.token_urlsafe(), state.evaluation.rows, state.evaluation.dataset.table

    def get_row_index_or_404(key: str) -> int:
        index = state.annotation_index.find_row_index(key)
        if index is None or index not in state.sample_indices:
            abort(404)
        return index

    def describe_choices() -> list[dict[str, str]]:
        return [
            {"name": name, "meaning": CAUSES[name].description if name in CAUSES else ""}
            for name in state.list_choices()
        ]

    @app.before_request
    def authorize_request() -> None:
        expected_origin = f"http://{request.host}"
        has_valid_token = secrets.compare_digest(request.args.get("token", "").encode(), token.encode())
        if not has_valid_token or request.headers.get("Origin", expected_origin) != expected_origin:
            abort(403, "Open the address that calipers review printed, with its token.")

    @app.after_request
    def add_security_headers(response: Response) -> Response:
        response.headers.update(_SECURITY_HEADERS | {"Content-Security-Policy": _CONTENT_SECURITY_POLICY.format(nonce)})
        return response

    @app.errorhandler(InputError)
    def handle_input_error(error: InputError) -> tuple[dict[str, str], int]:
        # The page retries after 503, and returns the text to its input field after 422.
        if error.code == STORE_ERROR:
            return {"error": error.cause}, 503
        return {"error": error.command_line_message}, 422

    @app.get("/")
    def render_page() -> str:
        return render_template("page.html", nonce=nonce, name=table.path.name if table.path else "Predictions")

    @app.get("/rows")
    def get_sample() -> dict[str, object]:
        task = get_task(rows.task)
        return {
            "question": state.question,
            "scale": None if state.scale is None else state.scale._asdict(),
            "criterion": state.criterion,
            "judgedColumns": state.judged_columns,
            "label_sets": task.roles.is_label_set,
            "random": state.seed is not None,
            "choices": describe_choices(),
            "labels": list(map(str, task.corrections.list_labels(rows))),
            "more": min(state.batch_size, len(state.review_order) - state.size),
            "rows": build_cards(state),
        }

    @app.post("/more")
    def extend_sample() -> dict[str, object]:
        state.extend_sample()
        return get_sample()

    @app.post("/rows/<key>")
    def edit_annotation(key: str) -> dict[str, object]:
        index, changes = get_row_index_or_404(key), request.get_json()
        expected = changes.pop("expected", {}) if isinstance(changes, dict) else None
        for fields in (changes, expected):
            if not isinstance(fields, dict) or not all(isinstance(value, str | None) for value in fields.values()):
                abort(400)
        # On the page, entering an unknown cause declares it.
        cause = changes.get("answer") if state.question == CAUSE else None
        extra_choices = [replace_surrogates(cause.strip())] if cause else []
        result = state.edit_annotation(index, changes, extra_choices, expected)
        return {
            "previous": get_annotation_fields(result.previous),
            "verdict": get_annotation_fields(result.current),
            "applied": result.is_applied,
            "choices": describe_choices(),
        }

    @app.get("/pictures/<key>/<int:column>")
    def send_image(key: str, column: int) -> Response:
        image_index = request.args.get("item", 0, int)
        frame = table.get_rows(state.annotation_index.input_indices[[get_row_index_or_404(key)]])
        images = find_images(frame.to_series(column).to_list()[0], table) if column < frame.width else []
        if not 0 <= image_index < len(images) or (source := images[image_index].source) is None:
            abort(404)
        return send_file(io.BytesIO(source) if isinstance(source, bytes) else source, images[image_index].media_type)

    return app


class _SilentRequestHandler(WSGIRequestHandler):
    def log_request(self, code: int | str = "-", size: int | str = "-") -> None:
        """Log nothing, because each request's URL contains the token."""


def serve_review(state: ReviewState, port: int, open_browser: bool) -> None:
    """Serve the review page on `port` until Ctrl-C. Port 0 selects any free port."""
    token = secrets.token_urlsafe(24)
    try:
        # The socket is bound here, because Werkzeug exits the process if the port is in use.
        listener = socket.create_server((HOST, port))
    except (OSError, OverflowError) as error:
        raise InputError(
            f"Cannot listen on port {port}: {error}.",
            "Choose another, or leave out --port.",
            code="invalid_option",
            option="port",
        ) from None
    with listener:
        app = create_app(state, token)
        server = make_server(
            HOST, port, app, threaded=True, request_handler=_SilentRequestHandler, fd=listener.fileno()
        )
        url = f"http://{HOST}:{listener.getsockname()[1]}/?token={token}"
        print(
            f"Review at {url}\nEach verdict is saved at once in {state.path}. Ctrl-C stops.",
            file=sys.stderr,
            flush=True,
        )
        if open_browser:  # in a thread, because a terminal browser blocks until the page is served
            threading.Thread(target=webbrowser.open, args=[url], daemon=True).start()
        with suppress(KeyboardInterrupt):
            server.serve_forever()
