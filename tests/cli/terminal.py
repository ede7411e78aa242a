"""A pseudo-terminal for a command that keeps drawing."""

import os
import pty
import re
import select
import termios

CONTROL = re.compile(r"\x1b\[[0-9;?]*[a-zA-Z]")


class Terminal:
    def __init__(self, columns, lines):
        self.ours, self.theirs = pty.openpty()
        self.resize(columns, lines)
        self.output = b""

    def resize(self, columns, lines):
        termios.tcsetwinsize(self.ours, (lines, columns))

    def type(self, keys):
        os.write(self.ours, keys.encode())

    def read(self):
        while select.select([self.ours], [], [], 0.02)[0]:
            self.output += os.read(self.ours, 65536)
        return self.output.decode(errors="replace")

    def close(self):
        os.close(self.ours)
        os.close(self.theirs)
