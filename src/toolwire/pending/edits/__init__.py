"""Convert an approver's edit to arguments that validate to exactly the submitted values."""
