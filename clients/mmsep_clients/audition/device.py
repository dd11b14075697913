"""Whether there is anything to play through."""

import subprocess
import sys

from mmsep_protocol.errors import Code, MmsepError


def output_device() -> str:
    """The name of the default output. Raises an `MmsepError` that says how to get one."""
    # PortAudio 19.6 aborts the process if ALSA's settings name no device, so another goes first.
    trial = subprocess.run([sys.executable, "-P", "-c", "import sounddevice"], capture_output=True)
    if trial.returncode not in (0, 1):
        raise MmsepError(
            Code.UNSUPPORTED,
            "There is no audio output: PortAudio crashed as it looked for devices. Check the "
            "system's sound settings, which on Linux are ALSA's.",
        )
    try:
        import sounddevice
    except Exception as error:  # The import starts PortAudio, and may raise the module's own error.
        cure = "Reinstall the sounddevice package."
        if sys.platform == "linux":  # The other systems' wheels hold the library.
            cure = 'Install it, on Debian or Ubuntu with "sudo apt install libportaudio2".'
        raise MmsepError(
            Code.UNSUPPORTED, f"There is no audio output: PortAudio did not load ({error}). {cure}"
        ) from None
    try:
        return str(sounddevice.query_devices(kind="output")["name"])
    except (sounddevice.PortAudioError, ValueError):
        raise MmsepError(
            Code.UNSUPPORTED,
            "There is no audio output device. Connect one, and make it the default in the "
            "system's sound settings.",
        ) from None
