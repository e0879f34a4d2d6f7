// Drives the real client. Each line in is one run, and each line out is what the client then holds.
const { HttpAgent } = require("@ag-ui/client");
const lines = require("node:readline").createInterface({ input: process.stdin });

(async () => {
  let agent;
  for await (const line of lines) {
    const { connect, add = [], ...parameters } = JSON.parse(line);
    if (connect) agent = new HttpAgent(connect);
    agent.addMessages(add);
    const events = [];
    const onEvent = ({ event }) => void events.push(event);
    const error = await agent.runAgent(parameters, { onEvent }).then(() => null, String);
    const { messages, pendingInterrupts: interrupts } = agent;
    console.log(JSON.stringify({ error, events, messages, interrupts }));
  }
})();
