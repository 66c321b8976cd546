// One interface to the real clients. Actions return immediately; `getView` waits until the client is idle.
import { HttpAgent } from "@ag-ui/client";
import * as ai7 from "ai";
import * as ai6 from "ai-6";

const MAX_POSTS = 12;
const waitBriefly = () => new Promise((resolve) => setTimeout(resolve, 5));

class Page {
  postCount = 0;
  fetch = (...request) =>
    ++this.postCount > MAX_POSTS ? Promise.reject(new Error("POST count exceeded MAX_POSTS")) : fetch(...request);
  findCall = (name) => this.getCalls().findLast((call) => call.name === name);

  /** Decides every approval request that is displayed. `remember` applies to the approvals. */
  async decideAll(deniedIndexes = [], remember = undefined) {
    const calls = this.getCalls().filter(({ state }) => state === "approval-requested");
    for (const [index, call] of calls.entries()) await this.decide(call, !deniedIndexes.includes(index), remember);
  }

  async getView() {
    do await waitBriefly();
    while (this.isBusy());
    return { postCount: this.postCount, calls: this.getCalls(), ...this.getState() };
  }
}

class UseChat extends Page {
  onToolCallNames = [];

  constructor(ai, { url, headers, id, messages = [] }) {
    super();
    const state = {
      status: "ready",
      messages,
      snapshot: (value) => structuredClone(value),
      pushMessage: (message) => (state.messages = [...state.messages, structuredClone(message)]),
      replaceMessage: (index, message) => (state.messages = state.messages.with(index, structuredClone(message))),
    };
    this.chat = new (class extends ai.AbstractChat {})({
      id,
      state,
      transport: new ai.DefaultChatTransport({ api: url, headers, fetch: this.fetch }),
      onToolCall: ({ toolCall }) => void this.onToolCallNames.push(toolCall.toolName),
      sendAutomaticallyWhen: (chat) =>
        ai.lastAssistantMessageIsCompleteWithToolCalls(chat) ||
        ai.lastAssistantMessageIsCompleteWithApprovalResponses(chat),
    });
  }

  send = (text) => void this.chat.sendMessage({ text });
  edit = (text) => void this.chat.sendMessage({ text, messageId: this.chat.messages[0].id });
  retry = () => void this.chat.sendMessage();
  regenerate = () => void this.chat.regenerate();
  stop = () => this.chat.stop();
  approve = (name, approved, reason) =>
    this.chat.addToolApprovalResponse({ id: this.findCall(name).approvalId, approved, reason });
  decide = ({ approvalId }, approved, remember) =>
    this.chat.addToolApprovalResponse({ id: approvalId, approved, reason: remember && `remember:${remember}` });
  answer = (tool, output) => this.chat.addToolOutput({ tool, toolCallId: this.findCall(tool).id, output });
  withdraw = async (tool) => {
    await this.answer(tool, { status: "interrupted" });
    this.retry();
  };
  fail = (tool, errorText) =>
    this.chat.addToolOutput({ tool, toolCallId: this.findCall(tool).id, state: "output-error", errorText });

  isBusy = () => ["submitted", "streaming"].includes(this.chat.status);
  getParts = () => this.chat.messages.filter(({ role }) => role === "assistant").flatMap(({ parts }) => parts);
  getCalls = () =>
    this.getParts()
      .filter((part) => part.toolCallId)
      .map((part) => ({
        id: part.toolCallId,
        approvalId: part.approval?.id,
        name: part.type.slice("tool-".length),
        metadata: part.toolMetadata,
        input: part.input,
        output: part.state === "output-error" ? part.errorText : part.output,
        state:
          {
            "input-available": "open",
            "output-available": "ok",
            "output-error": "error",
            "output-denied": "denied",
            preliminary: "running",
          }[part.preliminary ? "preliminary" : part.state] ?? part.state,
      }));
  getState = () => ({
    texts: this.getParts().flatMap((part) => part.text || []),
    error: this.chat.error?.message ?? null,
    messages: this.chat.messages,
    onToolCallNames: this.onToolCallNames,
  });
}

// With HttpAgent, the application collects the decisions and starts the next run.
class AgUi extends Page {
  activeRunCount = 0;
  resume = [];
  error = null;

  constructor({ url, headers, id, messages = [], tools = [], interrupts = [] }) {
    super();
    this.tools = tools;
    this.agent = new HttpAgent({ url, headers, threadId: id, initialMessages: messages, fetch: this.fetch });
    this.agent.pendingInterrupts = interrupts;
  }

  run(options) {
    const subscriber = {
      onRunErrorEvent: ({ event }) => void (this.error = event.message),
      onRunFinishedEvent: () => void (this.resume = []),
    };
    this.activeRunCount++;
    this.error = null;
    this.agent
      .runAgent({ tools: this.tools, resume: this.resume, ...options }, subscriber)
      .catch((error) => (this.error = error.message))
      .finally(() => this.activeRunCount--);
  }

  runIfAnswered() {
    const isAnswered = (call) => this.resume.some((entry) => entry.interruptId === call.id);
    const isClientDecision = ({ metadata }) => metadata.kind !== "server" && !metadata.needsApprover;
    const isPending = (call) => ["open", "approval-requested"].includes(call.state) && isClientDecision(call);
    if (this.getCalls().filter(isPending).every(isAnswered)) this.run();
  }

  addMessage(message) {
    this.agent.addMessage({ id: crypto.randomUUID(), ...message });
  }

  send(content) {
    this.resume = this.agent.pendingInterrupts.map(({ id }) => ({ interruptId: id, status: "cancelled" }));
    this.addMessage({ role: "user", content });
    this.run();
  }

  edit(content) {
    this.agent.setMessages([{ ...this.agent.messages[0], content }]);
    this.run();
  }

  regenerate() {
    const { messages } = this.agent;
    this.agent.setMessages(messages.slice(0, messages.findLastIndex(({ role }) => role === "user") + 1));
    this.run({ forwardedProps: { regenerate: true } });
  }

  approve = (name, approved, reason, editedArgs) =>
    this.resolveInterrupt(this.findCall(name).id, { approved, reason, editedArgs });
  decide = ({ id }, approved, remember) => this.resolveInterrupt(id, { approved, remember });

  resolveInterrupt(interruptId, payload) {
    const otherEntries = this.resume.filter((entry) => entry.interruptId !== interruptId);
    this.resume = [...otherEntries, { interruptId, status: "resolved", payload }];
    this.runIfAnswered();
  }

  answer(name, output, error) {
    const content = typeof output === "string" ? output : JSON.stringify(output);
    this.addMessage({ role: "tool", toolCallId: this.findCall(name).id, content, ...(error && { error }) });
    this.runIfAnswered();
  }

  withdraw = (name) => this.answer(name, { status: "interrupted" });
  fail = (name, error) => this.answer(name, "", error);
  retry = () => this.run();
  stop = () => this.agent.abortRun();

  isBusy = () => this.activeRunCount > 0;
  getCalls = () =>
    this.agent.messages
      .flatMap((message) => message.toolCalls ?? [])
      .map(({ id, metadata, function: { name, arguments: text } }) => {
        const result = this.agent.messages.findLast(({ toolCallId }) => toolCallId === id);
        const status = result?.metadata?.status;
        const hasInterrupt = this.agent.pendingInterrupts.some(({ toolCallId }) => toolCallId === id);
        let state = hasInterrupt ? "approval-requested" : metadata.jobs ? "running" : "open";
        if (result) state = ["ok", "denied"].includes(status) ? status : "error";
        return { id, name, metadata, state, input: parseJsonOrText(text), output: parseJsonOrText(result?.content) };
      });
  getState = () => ({
    texts: this.agent.messages.flatMap(({ role, content }) => (role === "assistant" && content) || []),
    error: this.error,
    messages: this.agent.messages,
    interrupts: this.agent.pendingInterrupts,
  });
}

function parseJsonOrText(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

const pages = [];

async function handleCommand(pageIndex, action, ...args) {
  if (action !== "open") return pages[pageIndex][action](...args);
  const [client, options] = args;
  return pages.push(client === "ag-ui" ? new AgUi(options) : new UseChat({ ai6, ai7 }[client], options)) - 1;
}
