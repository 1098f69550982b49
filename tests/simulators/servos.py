"""feetech-cli's six servos, on a pty that the first argument becomes a link to."""

import os
import sys
import time
import tty

from feetech_cli.simulator import build_demo_bus
from orders import obey

TICKS_PER_RAD = 651.9


class Servos:
    def __init__(self):
        self.bus = build_demo_bus(range(1, 7))
        self.pan, self.roll, self.gripper = (self.bus.servos[place] for place in (0, 4, 5))
        self.silent_until_s, self.corrupts, self.goals = 0, False, 0

    def fault(self):
        self.pan._store("present_temperature", 68)

    def clear(self):
        self.pan._store("present_temperature", 35)
        self.pan.error = self.gripper.error = 0

    def overload(self, place):
        self.bus.servos[int(place)].error = 0x20

    def push(self, by):
        self.place(self.pan, self.pan.raw_position + round(by * TICKS_PER_RAD))

    def roll_to(self, ticks):
        self.place(self.roll, int(ticks))

    def place(self, servo, ticks):
        servo._store("goal_position", ticks)
        servo.raw_position = ticks
        servo._settle()

    def misconfigure(self, min_ticks):
        self.pan._store("min_position_limit", int(min_ticks))
        self.pan._store("goal_velocity", 5)
        self.pan._store("torque_enable", 0)

    def goal_velocity(self):
        return self.pan.get("goal_velocity")

    def ticks(self, place):
        return self.bus.servos[int(place)].raw_position

    def fall_silent(self, seconds):
        self.silent_until_s = time.monotonic() + seconds

    def corrupt(self):
        self.corrupts = True

    def has_torque(self):
        return all(servo.get("torque_enable") for servo in self.bus.servos)

    def eeprom_writes(self):
        return sum(len(servo.rejected_writes) for servo in self.bus.servos)

    def run(self, port):
        heard = b""
        while True:
            heard += os.read(port, 256)
            while len(heard) > 3 and len(heard) >= (length := heard[3] + 4):
                packet, heard = heard[:length], heard[length:]
                if time.monotonic() < self.silent_until_s:
                    continue
                self.bus.write(packet)
                self.bus.tx_log.clear()
                answer = bytearray(self.bus.read(4096))
                if answer and self.corrupts:
                    answer[6], self.corrupts = answer[6] ^ 0x04, False
                os.write(port, answer)


ours, theirs = os.openpty()
tty.setraw(theirs)
os.symlink(os.ttyname(theirs), sys.argv[1])
obey(servos := Servos())
servos.run(ours)
