"""The words of llama.cpp's programs, and of those that wrap it, for each setting that advice names."""

import re
from dataclasses import replace
from functools import lru_cache, partial
from typing import TYPE_CHECKING

from logscope.diagnose import releases
from logscope.diagnose.remedies import PLAIN_WORDS, Facts, Program
from logscope.parse.grammar import builtin

if TYPE_CHECKING:
    from logscope.families.llamacpp.run import LlamaRun

# From this build on, -fa takes a value.
_FLASH_ATTENTION_VALUE = 6325
_LEAST_REAL_BUILD = 500  # a shallow clone counts only its own commits

_PLAIN = PLAIN_WORDS | {
    "gpu_layers": "the GPU layers",
    "n_batch": "the batch size",
    "n_ubatch": "the batch size",
    "n_threads": "the threads",
    "flash_attn": "flash attention",
    "type_k": "the cache type",
    "model": "the model's setting",
    "lora": "the adapter's setting",
    "projector": "the projector's setting",
    "draft": "the draft model's setting",
    "chat_mode": "the program's chat interface",
    "update": "Update llama.cpp, or the program that bundles it.",
    "gpu_build": "a build with the GPU's back end",
    "simd_build": "a build made with AVX2",
}
_LLAMA_CPP = _PLAIN | {
    "n_ctx": "-c",
    "gpu_layers": "-ngl",
    "n_batch": "-b",
    "n_ubatch": "-ub",
    "n_threads": "-t",
    "n_slots": "-np",
    "slot_count": "slots (-np)",
    "more_slots": "-np, with --kv-unified so that each request keeps the whole context",
    "keep_experts": "--n-cpu-moe",
    "flash_attn": "-fa (written -fa on since build 6325)",
    "type_k": "-ctk {} -ctv {}",
    "model": "-m",
    "lora": "--lora",
    "projector": "--mmproj",
    "draft": "-md",
    "control_vector": "--control-vector",
    "projector_on_cpu": "--no-mmproj-offload",
    "template": "--chat-template or --chat-template-file",
    "chat_mode": "-cnv",
    "experts_on_cpu": "--n-cpu-moe in place of --cpu-moe or -ot",
    "show_splits": "GGML_SCHED_DEBUG=2 with -v lists what runs where.",
    "embeddings": "--embedding",
    "full_window": "--swa-full",
    "prompt_cache": "--cache-ram",
    "cache_on_cpu": "-nkvo",
    "checkpoints": "--ctx-checkpoints",
    "stretch": "--rope-scaling yarn and --rope-scale",
    "port": "--port",
    "hub_token": "--hf-token or HF_TOKEN",
    "update": "Update llama.cpp.",
    "cpu_build": "building on this machine with -DGGML_NATIVE=ON (LLAMA_NATIVE in old trees)",
    "gpu_build": "a build with the GPU's back end (-DGGML_CUDA=ON)",
    "simd_build": "rebuilding with -DGGML_AVX2=ON and the AVX, FMA and F16C options",
    "fuller_log": "Run it again with -v and read the lines before the error.",
}
# What is said in place of a word whose flag the build may lack. With "", the remedy is left out.
_IN_OLDER_BUILDS = {
    "more_slots": "-np, and -c with it",
    "keep_experts": "-ot exps=CPU",
    "experts_on_cpu": "-ot for only some layers' experts",
    "checkpoints": "",
    "prompt_cache": "",
    "full_window": "",
    "projector_on_cpu": "",
}
_OLLAMA = {name: word for name, word in _PLAIN.items() if name not in ("model", "projector", "hub_token")} | {
    "n_ctx": "num_ctx (or OLLAMA_CONTEXT_LENGTH)",
    "gpu_layers": "num_gpu",
    "n_batch": "num_batch",
    "n_ubatch": "num_batch",
    "n_threads": "num_thread",
    "n_slots": "OLLAMA_NUM_PARALLEL",
    "slot_count": "OLLAMA_NUM_PARALLEL",
    "more_slots": "OLLAMA_NUM_PARALLEL",
    "flash_attn": "OLLAMA_FLASH_ATTENTION=1",
    "type_k": "OLLAMA_KV_CACHE_TYPE",
    "lora": "the Modelfile's ADAPTER",
    "template": "the Modelfile's TEMPLATE",
    "chat_mode": "/api/chat",
    "port": "the port in OLLAMA_HOST",
    "update": "Update Ollama.",
    "fetch_again": "Pull the model again, and check that Ollama's user can read OLLAMA_MODELS.",
    "cpu_build": "updating Ollama, and in a virtual machine passing the host's CPU type through",
    "gpu_build": "an install of Ollama that has the GPU's libraries",
    "simd_build": "installing Ollama again, so that it finds its libraries for this CPU",
    "fuller_log": "Read the server log (`journalctl -u ollama`, or server.log in ~/.ollama/logs or "
    "%LOCALAPPDATA%\\Ollama); OLLAMA_DEBUG=1 adds detail.",
}
_REINSTALL = "pip install --force-reinstall --no-cache-dir --no-binary llama-cpp-python llama-cpp-python"
_PYTHON = _PLAIN | {
    "n_ctx": "n_ctx",
    "gpu_layers": "n_gpu_layers",
    "n_batch": "n_batch",
    "n_ubatch": "n_ubatch",
    "n_threads": "n_threads",
    "flash_attn": "flash_attn=True",
    "type_k": "type_k and type_v",
    "model": "model_path",
    "lora": "lora_path",
    "projector": "the chat handler's clip_model_path",
    "template": "chat_format",
    "chat_mode": "create_chat_completion or /v1/chat/completions",
    "embeddings": "embedding=True",
    "full_window": "swa_full=True",
    "stretch": "rope_scaling_type",
    "port": "--port",
    "update": "Update llama-cpp-python, which bundles llama.cpp: `pip install --upgrade llama-cpp-python`.",
    "cpu_build": f"building it on this machine: `{_REINSTALL}`",
    "gpu_build": f'a build for the GPU: `CMAKE_ARGS="-DGGML_CUDA=on" {_REINSTALL}`',
    "simd_build": f"building it on this machine: `{_REINSTALL}`",
    "fuller_log": "Create Llama with verbose=True, and read what it prints before the error.",
}
_LM_STUDIO = {name: word for name, word in _PLAIN.items() if name not in ("model", "projector", "hub_token")} | {
    "n_ctx": "Context Length",
    "gpu_layers": "GPU Offload",
    "n_batch": "Evaluation Batch Size",
    "n_ubatch": "Evaluation Batch Size",
    "n_threads": "CPU Thread Pool Size",
    "flash_attn": "Flash Attention",
    "type_k": "the cache's Quantization Type",
    "template": "the model's Prompt Template",
    "port": "the Server Port",
    "update": "Update LM Studio, and also its llama.cpp runtime.",
    "fetch_again": "Download the model again, and check the models directory.",
    "cpu_build": "another runtime; on x86, LM Studio needs AVX2",
    "gpu_build": "the runtime for this GPU",
    "fuller_log": "Read the Developer Logs, on LM Studio's Developer tab, for the engine's own lines.",
}
_KOBOLD = _PLAIN | {
    "n_ctx": "--contextsize",
    "gpu_layers": "--gpulayers",
    "n_batch": "--blasbatchsize",
    "n_ubatch": "--blasbatchsize",
    "n_threads": "--threads",
    "type_k": "--quantkv",
    "model": "--model",
    "lora": "--lora",
    "projector": "--mmproj",
    "draft": "--draftmodel",
    "projector_on_cpu": "--mmprojcpu",
    "experts_on_cpu": "--moecpu",
    "port": "--port",
    "update": "Update koboldcpp.",
    "cpu_build": "--noavx2, or --failsafe",
    "gpu_build": "--usecuda or --usevulkan, in a build that has it",
    "fuller_log": "Start koboldcpp from a terminal with --debugmode, and read the lines before the error.",
}
_HOSTS = {
    "ollama": Program(_OLLAMA, " at ", "ollama", tracker="ollama/ollama"),
    "lmstudio": Program(_LM_STUDIO, " at ", tracker="lmstudio-ai/lmstudio-bug-tracker"),
    "koboldcpp": Program(_KOBOLD, tracker="LostRuins/koboldcpp"),
    "python": Program(_PYTHON, "=", "llama-cpp-python", tracker="abetlen/llama-cpp-python"),
}
_UNKNOWN_HOST = Program(_PLAIN, " at ", tracker="ggml-org/llama.cpp")
_FORKS = {"ik_fork": "ikawrakow/ik_llama.cpp", "llamafile": "mozilla-ai/llamafile"}
_USUAL_CONTEXT = 8192


def program_of(run: "LlamaRun") -> Program:
    """The library's lines alone do not tell which program the user runs, and then the words are plain."""
    config = run.config
    errors = [error.text for found in run.diagnosis.decided.values() for error in found.incident.errors]
    program = _HOSTS.get(config.tool or "") or _by_its_lines(run, errors)
    if program.name == "ollama":
        program = replace(program, version=run.ollama.version if run.ollama.version != "0.0.0" else None)
        if run.ollama.is_server_log:
            more = "Start the server with OLLAMA_DEBUG=1, which adds detail."
            program = replace(program, words={**program.words, "fuller_log": more})
    elif fork := next((tracker for name, tracker in _FORKS.items() if Facts(words=errors).get(name)), None):
        program = replace(program, name=None, version=None, tracker=fork)
    return replace(program, facts=partial(_facts, run))


def _by_its_lines(run: "LlamaRun", errors: list[str]) -> Program:
    config = run.config
    is_its_own = run.load.markers or config.tool or config.build or config.n_cpus
    is_its_own = is_its_own or any(_shows("own_program", text) for text in errors)
    # llama.cpp is often run on a file that a host fetched, so a path names the host only if nothing names llama.cpp.
    clues = [run.row.stream or "", *(text for text in errors if not (is_its_own and "/" in text))]
    clues += [] if is_its_own else [config.model_path or ""]
    if host := next((host for host in _HOSTS if any(_shows(host, clue) for clue in clues)), None):
        return _HOSTS[host]
    if not is_its_own:
        return _UNKNOWN_HOST
    build = str(config.build) if (config.build or 0) >= _LEAST_REAL_BUILD else None
    return Program(words_of_build(build) | _of_this_run(run), " ", "llama.cpp", build, "ggml-org/llama.cpp")


@lru_cache(maxsize=256)
def words_of_build(build: str | None) -> dict[str, str]:
    flags = releases.names("llama.cpp", "flags")
    older = {
        setting: word
        for setting, word in _IN_OLDER_BUILDS.items()
        if build and not flags.has(re.findall("--[a-z-]+", _LLAMA_CPP[setting])[0], build)
    }
    return {setting: word for setting, word in (_LLAMA_CPP | older).items() if word}


def _facts(run: "LlamaRun") -> Facts:
    config, context = run.config, run.config.n_ctx or run.config.n_ctx_slot or run.load.sequence_context or 0
    is_quantised = bool(config.quantised_caches)
    features = {
        "flash attention": config.flash_attn,
        "the quantised cache": is_quantised,
        "the second GPU": (config.n_gpus or 0) > 1,
        "tensor overrides": "tensors_on_cpu" in run.hints,
        "images": "image_encoded" in run.hints,
    }
    given = {
        "long_context": context > _USUAL_CONTEXT and context,
        "double_context": 0 < 2 * context <= (config.n_ctx_train or 2**62) * (config.n_slots or 1) and 2 * context,
        "shares_cache": (config.n_slots or 1) > 1 and config.n_ctx == config.n_ctx_slot,
        "flash_attn_on": config.flash_attn is not False,
        "has_experts": config.n_expert,
        "has_projector": features["images"],
        "ollamas_file": config.tool != "ollama" and "sha256-" in (config.model_path or ""),
        "features": ", or ".join(name for name, is_used in features.items() if is_used) or None,
    }
    devices = dict.fromkeys(buffer.device for buffer in run.load.buffers)
    return Facts(given, clues=list(filter(None, [config.gpu, config.compiler, config.model_path, *devices])))


@lru_cache(maxsize=1024)
def _shows(program: str, text: str) -> bool:
    return bool(re.match(builtin("llamacpp/programs").regex(program), text))


def _of_this_run(run: "LlamaRun") -> dict[str, str]:
    config, words = run.config, {}
    build = config.build if (config.build or 0) >= _LEAST_REAL_BUILD else None
    if run.load.fits_itself or "verbosity" in run.load.markers or (build and build >= _FLASH_ATTENTION_VALUE):
        words["flash_attn"] = "flash attention (-fa on)"
    elif build or config.flash_attn is not None:
        words["flash_attn"] = "flash attention (-fa)"
    if config.tool == "bench":
        words |= {"n_ctx": "the tests' lengths (-p, -n and -d)", "flash_attn": "flash attention (-fa 1)"}
        words["fit_itself"] = "llama-bench fits a model by itself only with -fitt."
    elif run.load.fits_itself or "verbosity" in run.load.markers:
        words["fit_itself"] = "This build chooses the layers itself unless -ngl is set, so first try leaving it out."
    if config.tool == "server":
        words["chat_mode"] = "/v1/chat/completions"
    return words
