// An intrusive list, so that queueing never allocates.
#pragma once

#include <cassert>

namespace weft {

// The base class of anything that goes into a List. To be in several lists at once, a type derives
// from ListItem once for each, with different tags. Destroying an item removes it from its list.
template <class Tag = void>
class ListItem {
 public:
  ListItem() = default;
  ListItem(const ListItem&) = delete;
  ListItem& operator=(const ListItem&) = delete;
  ~ListItem() { unlist(); }

  bool listed() const { return next_ != nullptr; }
  void unlist() {
    if (!listed()) return;
    previous_->next_ = next_;
    next_->previous_ = previous_;
    next_ = nullptr;
  }

 private:
  template <class, class>
  friend class List;
  ListItem* next_ = nullptr;
  ListItem* previous_;  // Valid only while the item is in a list.
};

template <class T, class Tag = void>
class List {
  using Item = ListItem<Tag>;

 public:
  // The body of a loop over the list may remove the current item, but no other item.
  class Iterator {
   public:
    explicit Iterator(Item* at) : at_(at), next_(at->next_) {}
    T& operator*() const { return static_cast<T&>(*at_); }
    void operator++() { *this = Iterator(next_); }
    bool operator==(const Iterator& other) const { return at_ == other.at_; }

   private:
    Item* at_;
    Item* next_;
  };

  List() { head_.next_ = head_.previous_ = &head_; }
  ~List() {
    while (!empty()) head_.next_->unlist();
  }

  Iterator begin() const { return Iterator(head_.next_); }
  Iterator end() const { return Iterator(&head_); }
  bool empty() const { return head_.next_ == &head_; }
  T& front() const {
    assert(!empty());
    return static_cast<T&>(*head_.next_);
  }

  void push_back(T& item) { link(item, head_); }
  void push_front(T& item) { link(item, *head_.next_); }
  void ensure_listed(T& item) {
    if (!static_cast<Item&>(item).listed()) push_back(item);
  }
  T& pop_front() {
    T& item = front();
    remove(item);
    return item;
  }
  void take_all(List& other) {
    while (!other.empty()) push_back(other.pop_front());
  }
  static void remove(T& item) { static_cast<Item&>(item).unlist(); }

  // Inserts `item` before the first item for which `follows` is true, or at the end if there is
  // none.
  template <class Predicate>
  void insert(T& item, Predicate follows) {
    T* next = find(follows);
    link(item, next ? *next : head_);
  }

  template <class Predicate>
  T* find(Predicate matches) const {
    for (Item* at = head_.next_; at != &head_; at = at->next_) {
      if (matches(static_cast<T&>(*at))) return static_cast<T*>(at);
    }
    return nullptr;
  }

 private:
  static void link(Item& item, Item& next) {
    assert(!item.listed());
    item.next_ = &next;
    item.previous_ = next.previous_;
    next.previous_->next_ = &item;
    next.previous_ = &item;
  }

  mutable Item head_;
};

}  // namespace weft
