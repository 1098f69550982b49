"""A plant that is where it was told to be: two joints and a gripper."""

import sys
import time

import numpy as np
from orders import obey

import awpd


class Echo:
    q, dq, faulted, silence_s, is_limp = np.array([0, 0, 0.04]), np.zeros(3), None, 0, False

    def fault(self):
        self.faulted = 0

    def clear(self):
        self.faulted = None

    def push(self, by):
        self.q = self.q + np.array([by, 0, 0])

    def fall_silent(self, seconds):
        self.silence_s = seconds

    def has_torque(self):
        return not self.is_limp

    def run(self, plant):
        while True:
            reply = plant.exchange(self.q, self.dq, fault=self.faulted)
            self.is_limp |= reply.is_torque_off
            self.dq = np.zeros(3)
            if reply.command and self.faulted is None:
                self.q, self.dq = reply.command.q, reply.command.dq
            pause_s, self.silence_s = self.silence_s, 0
            time.sleep(0.0008 + pause_s)


obey(echo := Echo())
echo.run(awpd.Plant("arm_01", sys.argv[1:]))
