"""Lines of llama-server, from which tests and benchmarks build a log."""

START = "0.00.010.000 I log_info: verbosity = 3 (adjust with the `-lv N` CLI arg)\n"
LOADING = START + "0.00.020.000 I srv    load_model: loading model 'm.gguf'\n"
READY = (
    LOADING
    + "0.01.000.000 I srv    load_model: initializing, n_slots = 2, n_ctx_slot = 1024, kv_unified = 'false'\n"
    + "0.01.100.000 I srv          main: model loaded\n"
)
STOPPING = "9.00.000.000 I srv    operator(): operator(): cleaning up before exit...\n"
ROUTER = "0.00.010.000 I srv main: starting router server, no model will be loaded in this process\n"
ROUTER += "0.00.020.000 I srv main: router server is listening on http://127.0.0.1:8080\n"


def stamp(seconds):
    whole, micro = divmod(round(seconds * 1e6), 10**6)
    return f"{whole // 60}.{whole % 60:02d}.{micro // 1000:03d}.{micro % 1000:03d}"


def launch(task, at=5, slot=0):
    return f"{stamp(at)} I slot launch_slot_: id  {slot} | task {task} | processing task, is_child = 0\n"


def timings(task, at=6, slot=0, ms=1000):
    lead = f"{stamp(at)} I slot print_timing: id  {slot} | task {task} |"
    prompt, rest = ms / 4, ms * 3 / 4
    return (
        f"{lead} prompt eval time = {prompt:.2f} ms / 12 tokens "
        f"({prompt / 12:.2f} ms per token, {12000 / prompt:.2f} tokens per second)\n"
        f"{lead}        eval time = {rest:.2f} ms / 16 tokens "
        f"({rest / 16:.2f} ms per token, {16000 / rest:.2f} tokens per second)\n"
        f"{lead}       total time = {ms:.2f} ms / 28 tokens\n"
    )


def release(task, at=6, slot=0, tokens=27):
    return (
        f"{stamp(at)} I slot release: id  {slot} | task {task} | stop processing: n_tokens = {tokens}, truncated = 0\n"
    )


def served(task, at, slot=0, ms=1000):
    end = at + ms / 1000
    return launch(task, at, slot) + timings(task, end, slot, ms) + release(task, end, slot)


def instance(name, port, text):
    spawn = f"0.01.000.000 I srv load: spawning server instance with name={name} on port {port}\n"
    return spawn + "".join(f"[{port}] {line}" for line in text.replace("m.gguf", f"{name}.gguf").splitlines(True))
