// An agent in a page, written from docs/webtransport-binding.md. It turns the first joint by 0.2 rad.

const encode = (value) => new TextEncoder().encode(JSON.stringify(value));
const decode = (bytes) => JSON.parse(new TextDecoder().decode(bytes));

function join(first, second) {
  const joined = new Uint8Array(first.length + second.length);
  joined.set(first);
  joined.set(second, first.length);
  return joined;
}

async function* records(stream) {
  let held = new Uint8Array();
  for await (const chunk of stream) {
    held = join(held, chunk);
    while (held.length >= 4) {
      const end = 4 + new DataView(held.buffer).getUint32(0, true);
      if (held.length < end) break;
      yield held.slice(4, end);
      held = held.slice(end);
    }
  }
}

function parseFrame(bytes) {
  const view = new DataView(bytes.buffer, bytes.byteOffset);
  return {
    channel: view.getUint16(6, true),
    seq: view.getBigUint64(8, true),
    tsMonoNs: view.getBigUint64(16, true),
    payload: bytes.subarray(bytes.length - view.getUint32(24, true)),
  };
}

function makeFrame(channel, seq, tsMonoNs, payload) {
  const head = new Uint8Array(28);
  const view = new DataView(head.buffer);
  head.set([0x41, 0x57, 0x50, 0x46, 1, 0]);
  view.setUint16(6, channel, true);
  view.setBigUint64(8, seq, true);
  view.setBigUint64(16, tsMonoNs, true);
  view.setUint32(24, payload.length, true);
  return join(head, payload);
}

async function connect(url, token) {
  const socket = new WebSocket(url, ["awp", `awp.bearer.${token}`]);
  await new Promise((opened, failed) => {
    socket.onopen = opened;
    socket.onerror = () => failed(new Error("the control channel was refused"));
  });
  const waiting = [];
  socket.onmessage = ({ data }) => {
    const message = JSON.parse(data);
    if (!message.method) waiting[message.id](message);
  };
  return async (method, params) => {
    const answer = new Promise((answered) => waiting.push(answered));
    socket.send(JSON.stringify({ jsonrpc: "2.0", id: waiting.length - 1, method, params }));
    const { result, error } = await answer;
    if (error) throw new Error(error.data.detail);
    return result;
  };
}

export async function drive(url, token) {
  const call = await connect(url, token);
  await call("initialize", {
    protocol_versions: ["0.1"],
    agent: { name: "page", version: "0", vendor: "awpd" },
    consumes_modalities: ["proprio/json", "text/event+json", "image/jpeg"],
  });
  const subscribe = ["proprio", "arm_state", "wrist_jpeg"].map((channel) => ({ channel }));
  const ready = await call("session.open", { mode: "streaming", embodiment: "arm_01", subscribe });
  const ids = Object.fromEntries(ready.granted.channels.map((it) => [it.channel, it.channel_id]));
  const endpoint = ready.stream_endpoints.find(({ binding }) => binding === "webtransport");

  const hex = endpoint["x-awpd.certificate_sha256"];
  const value = Uint8Array.from(hex.match(/../g), (pair) => parseInt(pair, 16));
  const transport = new WebTransport(endpoint.url, {
    serverCertificateHashes: [{ algorithm: "sha-256", value }],
  });
  await transport.ready;
  const own = await transport.createBidirectionalStream();
  const hello = encode({ version: 1, session_token: ready.session_token });
  await own.writable
    .getWriter()
    .write(join(new Uint8Array(Uint32Array.of(hello.length).buffer), hello));
  const answers = records(own.readable);
  if (decode((await answers.next()).value).type !== "ready") throw new Error("refused");

  const seen = { datagrams: 0 };
  const readStream = async (stream) => {
    for await (const bytes of records(stream)) {
      const { channel, payload } = parseFrame(bytes);
      if (channel === ids.arm_state) seen.phase = decode(payload).phase;
      if (channel !== ids.wrist_jpeg) continue;
      const image = await createImageBitmap(new Blob([payload]));
      seen.image = [image.width, image.height];
    }
  };
  const readStreams = async () => {
    // A stream is reset when a newer frame has overtaken it.
    for await (const stream of transport.incomingUnidirectionalStreams)
      readStream(stream).catch(() => {});
  };
  readStreams().catch(() => {});

  const setpoints = (
    transport.datagrams.writable ?? transport.datagrams.createWritable()
  ).getWriter();
  const basis = (await call("ping", { origin_ns: 0 })).receive_ns;
  await call("action.submit", {
    action_id: "a",
    type: "servo",
    params: {},
    basis_ts_mono_ns: basis,
  });
  for await (const bytes of transport.datagrams.readable) {
    const { seq, tsMonoNs, payload } = parseFrame(bytes);
    [seen.q] = decode(payload).q_rad;
    if (seen.q > 0.2 && seen.image) break;
    if (seen.datagrams++ % 20 === 0) await call("ping", { origin_ns: 0 });
    await setpoints.write(makeFrame(ids.servo_arm, seq, tsMonoNs, encode({ dq_radps: [0.2, 0] })));
  }
  const outcome = { ...seen };
  await call("session.close", {});
  return { ...outcome, closed: decode((await answers.next()).value).reason };
}
