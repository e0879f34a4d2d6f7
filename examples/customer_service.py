"""Look an order up in SQLite, and refund it once a person has approved."""

import sqlite3

from thinkact import Agent, Approve, Context, Deny, ToolError, tool

db = sqlite3.connect(":memory:")
db.row_factory = sqlite3.Row
db.executescript("""
    CREATE TABLE orders (number, customer, item, dollars, status);
    INSERT INTO orders VALUES
        ('A-1001', 'ann', 'kettle', 39, 'delivered'), ('A-1002', 'bo', 'lamp', 25, 'shipped');
""")


def look_up_order(number: str, context: Context) -> dict:
    """An order's item, price and status."""
    query = "SELECT item, dollars, status FROM orders WHERE number = ? AND customer = ?"
    if order := db.execute(query, (number, context.user)).fetchone():
        return dict(order)
    raise ToolError("This customer has no such order.")


@tool(approval=True)
def refund(number: str, context: Context) -> str:
    """Refund an order in full."""
    order = look_up_order(number, context)
    if order["status"] != "delivered":
        raise ToolError(f"Only a delivered order can be refunded. This one is {order['status']}.")
    db.execute("UPDATE orders SET status = 'refunded' WHERE number = ?", (number,))
    return f"Refunded ${order['dollars']}."


agent = Agent(
    tools=[look_up_order, refund],
    instructions="You are a shop's support agent. Look an order up before you refund it.",
)
result = agent.run("My kettle arrived broken. Please refund order A-1001.", user="ann")

while result.status == "waiting":
    pending = result.pending[0]
    if pending.kind == "question":
        result = agent.run(input(f"{pending.question}\n> "), thread=result.thread)
    else:
        allowed = input(f"Manager, allow {pending.call}? [y/N] ").lower() == "y"
        decision = Approve(by="manager") if allowed else Deny("Not allowed.", by="manager")
        result = agent.run(thread=result.thread, decisions={pending.id: decision})

print(result.answer)
print("Order A-1001 is", db.execute("SELECT status FROM orders").fetchone()["status"])
